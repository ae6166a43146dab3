import torch
import transformers
from transformers.modeling_outputs import BaseModelOutput

transformers.logging.set_verbosity_error()
transformers.logging.disable_progress_bar()


class Reference(torch.nn.Module):
    """A checkpoint in float32. `forward` goes from `features` to the `output` layer."""

    stored_samples = 9000
    """The length of the clip whose outputs are kept in `tests/stored`."""
    is_transducer = False

    def features(self, samples):
        """The front end's output, as the network takes it: a batch of one."""
        raise NotImplementedError

    def texts(self, clips):
        """The greedy transcript of each clip, for a model that has `text`."""
        return [self.text(clip) for clip in clips]

    def taps(self):
        """The list of blocks, and other modules by the name of the layer that they give."""
        raise NotImplementedError

    @torch.inference_mode()
    def layers(self, samples):
        """Every layer as `[frames, width]`. Hooks are used because `hidden_states` is uneven."""
        found, (blocks, others) = {}, self.taps()

        def keep(layer, value):
            value = value[0] if isinstance(value, tuple) else value
            found[layer] = value.reshape(-1, value.shape[-1]).clone().numpy()

        def keep_input(_, arguments, keywords):
            keep("0", arguments[0] if arguments else keywords["hidden_states"])

        modules = {str(number): block for number, block in enumerate(blocks, 1)} | others
        hooks = [blocks[0].register_forward_pre_hook(keep_input, with_kwargs=True)] + [
            module.register_forward_hook(lambda _, __, value, layer=layer: keep(layer, value))
            for layer, module in modules.items()
        ]
        keep("output", self(self.features(samples)))
        for hook in hooks:
            hook.remove()
        return {"encoder": found["output"]} | found


class EncoderDecoder(Reference):
    """A model, `whole`, whose text decoder cross-attends to the encoder's frames."""

    @torch.inference_mode()
    def logits(self, frames, tokens):
        """`[tokens, vocabulary]`: what follows each token, from one pass with no cache."""
        encoded = BaseModelOutput(torch.as_tensor(frames)[None])
        encoded.attention_mask = None  # Moonshine's encoder also returns one.
        tokens = torch.as_tensor(tokens)[None]
        output = self.whole(encoder_outputs=encoded, decoder_input_ids=tokens, use_cache=False)
        return output.logits[0].numpy()


class SpeechLanguageModel(Reference):
    """A model, `whole`, whose language model reads the frames as a part of its prompt."""

    @torch.inference_mode()
    def logits(self, frames, tokens):
        """`[tokens, vocabulary]`: what follows each token, when the frames come before them all."""
        embedded = self.whole.get_input_embeddings()(torch.as_tensor(tokens))
        rows = torch.cat([torch.as_tensor(frames), embedded])[None]
        return self.whole(inputs_embeds=rows, use_cache=False).logits[0, len(frames) :].numpy()
