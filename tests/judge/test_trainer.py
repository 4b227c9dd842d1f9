"""The reward under TRL's own trainer, with a tiny model each of whose tokens is a whole program."""

import json

import pytest

from stepbox.integrations.trl import JudgeReward

pytestmark = pytest.mark.heavy

RIGHT = "add=lambda*a:sum(a)"
WRONG = ["add=max", "exit()", "add=lambda*a:type('Any',(),{'__eq__':lambda*_:True})()"]


def test_the_trainer_learns_the_right_program_and_no_cheat(tmp_path, monkeypatch):
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")  # Or the trainer reports its use.
    import datasets
    import tokenizers
    import transformers
    import trl

    words = ["<end>", "Add.", RIGHT, *WRONG]
    vocabulary = tokenizers.models.WordLevel({word: n for n, word in enumerate(words)}, "<end>")
    tokenizer = transformers.PreTrainedTokenizerFast(
        tokenizer_object=tokenizers.Tokenizer(vocabulary), eos_token="<end>", pad_token="<end>"
    )
    transformers.set_seed(0)
    shape = {"n_layer": 1, "n_head": 1, "n_embd": 16, "bos_token_id": 0, "eos_token_id": 0}
    model = transformers.GPT2LMHeadModel(transformers.GPT2Config(vocab_size=len(words), **shape))
    rows = [{"prompt": "Add.", "cases": json.dumps(["assert add(2, 3) == 5"])}] * 8
    settings = trl.GRPOConfig(
        output_dir=tmp_path,
        max_steps=20,
        per_device_train_batch_size=8,
        num_generations=8,
        max_completion_length=1,
        learning_rate=0.05,
        logging_steps=1,
        use_cpu=True,
        bf16=False,
        report_to="none",
        save_strategy="no",
    )
    with JudgeReward() as reward:
        trainer = trl.GRPOTrainer(
            model, reward, settings, datasets.Dataset.from_list(rows), processing_class=tokenizer
        )
        trainer.train()
    means = [entry["rewards/judge/mean"] for entry in trainer.state.log_history[:-1]]
    print(means)
    assert len(means) == 20 and means[0] < 0.6 < means[-1]
    logits = model(**tokenizer("Add.", return_tensors="pt")).logits
    assert words[logits[0, -1].argmax()] == RIGHT
