"""A transducer's decoder in ONNX Runtime as onnx-asr runs it: one call for each greedy step."""

import numpy as np

_INPUTS = ("frame", "token", "output", "cell")


def export_step(model, path):
    """Save the prediction and joint networks of a transformers model as one graph, in int8."""
    import torch
    from onnxruntime.quantization import quantize_dynamic

    class Step(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.parts = torch.nn.ModuleList([model.encoder_projector, model.decoder, model.joint])

        def forward(self, frame, token, output, cell):
            project, decoder, joint = self.parts
            predicted, state = decoder.lstm(decoder.embedding(token), (output, cell))
            return joint(decoder.decoder_projector(predicted), project(frame)), *state

    config, floats = model.config, path.with_suffix(".f32.onnx")
    frame = torch.zeros(1, 1, config.encoder_config.hidden_size)
    example = (frame, torch.zeros(1, 1, dtype=torch.long), *map(torch.tensor, _start(config)))
    torch.onnx.export(Step().eval(), example, floats, input_names=_INPUTS, dynamo=False)
    quantize_dynamic(floats, path, op_types_to_quantize=["MatMul", "LSTM"], per_channel=True)


def _start(config):
    return np.zeros((2, config.num_decoder_layers, 1, config.decoder_hidden_size), np.float32)


def greedy(session, config, frames):
    """The tokens of a TDT for `[frames, width]`."""
    tokens, state, frame, emitted = [config.blank_token_id], _start(config), 0, 0
    while frame < len(frames):
        values = (frames[None, frame : frame + 1], np.array([tokens[-1:]]), *state)
        logits, *after = session.run(None, dict(zip(_INPUTS, values, strict=True)))
        token, duration = map(np.argmax, np.split(logits.ravel(), [config.vocab_size]))
        moved, is_blank = config.durations[duration], token == config.blank_token_id
        if not is_blank:
            tokens, state, emitted = [*tokens, token], after, emitted + 1
        if moved or is_blank or emitted == config.max_symbols_per_step:
            frame, emitted = frame + max(moved, 1), 0
    return tokens[1:]
