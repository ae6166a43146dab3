"""Whisper's `avg_logprob` and `no_speech_prob`, against the logits of transformers."""

import pytest
import torch
import transformers

import speechenc
from reference import load_reference
from reference.corpus import data_folder, read, trained


@pytest.mark.parametrize("prompt", [None, "T-REX, DINOSAURIER!"])
@torch.inference_mode()
def test_a_segments_scores_are_those_of_transformers(prompt):
    folder, samples = (
        trained("whisper-tiny"),
        read(data_folder() / "speech/other/fleurs-de-001.ogg"),
    )
    reference, tokenizer = (
        load_reference(folder),
        transformers.AutoTokenizer.from_pretrained(folder),
    )
    features = reference.features(samples)
    earlier = (
        {"prompt_ids": tokenizer.get_prompt_ids(prompt, return_tensors="pt")} if prompt else {}
    )
    written = reference.whole.generate(
        features,
        language="de",
        return_timestamps=True,
        force_unique_generate_call=True,
        return_dict_in_generate=True,
        output_scores=True,
        **earlier,
    )
    [tokens], scores = written.sequences, torch.cat(written.scores).log_softmax(1)
    assert tokens[-1] == tokenizer.eos_token_id
    mean = scores.gather(1, tokens[-len(scores) :, None]).mean().item()
    start, silence = tokenizer.convert_tokens_to_ids(["<|startoftranscript|>", "<|nocaptions|>"])
    logits = reference.whole(features, decoder_input_ids=tokens[None]).logits[0]
    no_speech = logits[tokens.tolist().index(start)].softmax(0)[silence].item()

    with speechenc.load(f"{folder}:f32") as model:
        ours = model.transcribe(samples, sample_rate=16000, language="de", prompt=prompt)
    assert ours.segments and no_speech > 1e-3
    for segment in ours.segments:
        assert segment.avg_logprob == pytest.approx(mean, abs=2e-4)
        assert segment.no_speech_prob == pytest.approx(no_speech, abs=1e-4)
