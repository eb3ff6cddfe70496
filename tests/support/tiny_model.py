"""Tiny SigLIP and CLIP models with random weights. They need the extra `semantic`."""

import string


def save_tiny_model(directory, model_type="siglip", seed=0):
    import tokenizers
    import torch
    import transformers

    vocabulary = {token: i for i, token in enumerate(["<pad>", "<unk>", *string.ascii_lowercase])}
    tokenizer = transformers.PreTrainedTokenizerFast(
        tokenizer_object=tokenizers.Tokenizer(
            tokenizers.models.BPE(vocabulary, [], unk_token="<unk>")
        ),
        pad_token="<pad>",
        model_input_names=["input_ids"],
    )
    sizes = {
        "hidden_size": 16,
        "intermediate_size": 16,
        "num_hidden_layers": 1,
        "num_attention_heads": 2,
    }
    config = transformers.AutoConfig.for_model(
        model_type,
        text_config={**sizes, "vocab_size": len(vocabulary), "max_position_embeddings": 16},
        vision_config={**sizes, "image_size": 16, "patch_size": 8},
    )
    torch.manual_seed(seed)
    transformers.AutoModel.from_config(config).save_pretrained(directory)
    if model_type == "clip":
        images = transformers.CLIPImageProcessorPil(size=16, crop_size=16)
        transformers.CLIPProcessor(images, tokenizer).save_pretrained(directory)
    else:
        images = transformers.SiglipImageProcessorPil(size={"height": 16, "width": 16})
        transformers.SiglipProcessor(images, tokenizer).save_pretrained(directory)
    return directory
