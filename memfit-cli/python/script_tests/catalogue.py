"""The public training scripts that must get a verdict, unchanged.

A command has only flags that name its data, model, output or device, and flags from the command in the script's own
documentation. Of those, the ones that upload are left out.
"""

from __future__ import annotations

from dataclasses import dataclass, field
from functools import partial
from typing import Callable

import stand_in_data as data
from cache import Source

detr = partial(Source, "facebookresearch/detr", "29901c51d7fe8712168b8d0d64351170bc0f83e0")
diffusers = partial(Source, "huggingface/diffusers", "58eb52c0803ea9af3abec60841c2a093bdf1f951")
evaluate = partial(Source, "huggingface/evaluate", "a7dd338386a4fae9a1767e05eb9ef9479513d9e8")
examples = partial(Source, "pytorch/examples", "77f55b912142e11fcfdf5b530231fb9c52f181e8")
gans = partial(Source, "eriklindernoren/PyTorch-GAN", "36d3c77e5ff20ebe0aeefd322326a134a279b93e")
lightning = partial(Source, "Lightning-AI/pytorch-lightning", "7f0c3436cd3f6ad3753125672024fc415cbcb414")
monai = partial(Source, "Project-MONAI/tutorials", "b3c6c998c931d78b61c4d32b37f962a987400f8a")
nanogpt = partial(Source, "karpathy/nanoGPT", "3adf61e154c3fe3fca428ad6bc3818b27a3b8291")
sbert = partial(Source, "huggingface/sentence-transformers", "cad211983f36ce458e9b3360f3e11b29fc54cbd8")
timm = partial(Source, "huggingface/pytorch-image-models", "aa4b5850c1543fa488abf260f18390eda46cf85d")
transformers = partial(Source, "huggingface/transformers", "ae05b2ae619aa28fdfdcb8244009d585b7e1fed7")
trl = partial(Source, "huggingface/trl", "f2cd57710ae345ea6428ae95363267fcf38a3dc8")

VALIDATION, SAVING, LATER_EPOCHS, LONGEST_BATCH = "validation", "saving", "later epochs", "longest batch"


@dataclass(frozen=True)
class Script:
    name: str
    # The folder that the command runs in, or None for a program that its package installs.
    source: Source | None
    command: str
    # What the script reads, by its path from that folder.
    inputs: dict[str, Source | Callable] = field(default_factory=dict)
    # What the rehearsal must show besides training.
    phases: tuple[str, ...] = ()
    gpu: str = "a100-40gb"
    # The packages of an environment of its own, if it cannot run with those of requirements.txt.
    packages: tuple[str, ...] = ()
    # Flags to add when it is compared with a full-length rehearsal, or None if it is not compared.
    compared_with: str | None = None


SCRIPTS = [
    Script(
        "mnist",
        examples("mnist"),
        "python main.py",
        {"../data": data.mnist},
        (VALIDATION, LATER_EPOCHS),
        compared_with="--epochs 5",
    ),
    Script(
        "imagenet",
        examples("imagenet"),
        "python main.py -a resnet18 imagenet",
        {"imagenet": data.imagenet},
        (VALIDATION, SAVING, LATER_EPOCHS),
    ),
    # It updates its weights by hand, with no optimizer.
    Script(
        "word_language_model",
        examples("word_language_model"),
        "python main.py --accel --epochs 6",
        {"data/wikitext-2": data.wikitext},
        (VALIDATION, SAVING, LATER_EPOCHS),
    ),
    Script(
        "dcgan",
        examples("dcgan"),
        "python main.py --accel --dataset folder --dataroot imagenet/train",
        {"imagenet": data.imagenet},
        (SAVING, LATER_EPOCHS),
        compared_with="--niter 4",
    ),
    # Its generator steps once for every five steps of its critic.
    Script(
        "wgan",
        gans("implementations/wgan"),
        "python wgan.py",
        {"../../data/mnist": data.mnist},
        (LATER_EPOCHS,),
        compared_with="--n_epochs 5",
    ),
    Script(
        "nanogpt",
        nanogpt(),
        "python train.py",
        {"data/openwebtext": data.gpt2_tokens},
        (VALIDATION, SAVING),
    ),
    Script(
        "timm",
        timm(),
        "python train.py --data-dir imagenet",
        {"imagenet": data.imagenet},
        (VALIDATION, SAVING, LATER_EPOCHS),
    ),
    Script(
        "detr",
        detr(),
        "python main.py --coco_path coco --output_dir out",
        {"coco": data.coco, "torch-home/hub/checkpoints/resnet50-0676ba61.pth": data.resnet50},
        (LONGEST_BATCH, VALIDATION, SAVING, LATER_EPOCHS),
    ),
    Script(
        "ultralytics",
        None,
        "yolo detect train data=photos/data.yaml model=weights/yolo26n.pt epochs=100 imgsz=640",
        {"photos": data.yolo_images, "weights/yolo26n.pt": data.yolo26n, "Ultralytics/Arial.ttf": data.font},
        (VALIDATION, SAVING, LATER_EPOCHS),
    ),
    # It makes its own volumes, and validates with a sliding window in every second epoch.
    Script(
        "monai",
        monai("3d_segmentation/torch"),
        "python unet_training_dict.py",
        phases=(VALIDATION, SAVING, LATER_EPOCHS),
        # MONAI imports torch.jit.interface, which PyTorch 2.16 no longer has.
        packages=("monai==1.6.2", "nibabel==5.5.0", "pillow==13.0.0", "tensorboard==2.22.0", "torch==2.14.1"),
    ),
    # Of 15 epochs, the sixth and the eleventh each unfreeze a part of the backbone.
    Script(
        "lightning_fine_tuning",
        lightning("examples/pytorch/domain_templates"),
        "python computer_vision_fine_tuning.py fit",
        {
            "data/cats_and_dogs_filtered.zip": data.cats_and_dogs,
            "torch-home/hub/checkpoints/resnet50-11ad3fa6.pth": data.resnet50,
        },
        (VALIDATION, SAVING, LATER_EPOCHS),
        compared_with="",
    ),
    Script(
        "run_glue",
        transformers("examples/pytorch/text-classification"),
        """python run_glue.py --model_name_or_path bert --train_file pairs/train.json
        --validation_file pairs/validation.json --do_train --do_eval --max_seq_length 128
        --per_device_train_batch_size 32 --learning_rate 2e-5 --num_train_epochs 3 --output_dir out""",
        {"bert": data.bert, "pairs": data.paraphrases, "accuracy": evaluate("metrics/accuracy")},
        (VALIDATION, SAVING, LATER_EPOCHS),
        compared_with="--pad_to_max_length False --max_seq_length 512 --eval_strategy epoch",
    ),
    # A loop of its own under accelerate, with each batch padded to its longest text.
    Script(
        "run_glue_no_trainer",
        transformers("examples/pytorch/text-classification"),
        """python run_glue_no_trainer.py --model_name_or_path bert --train_file pairs/train.json
        --validation_file pairs/validation.json --max_length 128 --per_device_train_batch_size 32
        --learning_rate 2e-5 --num_train_epochs 3 --output_dir out""",
        {"bert": data.bert, "pairs": data.paraphrases, "accuracy": evaluate("metrics/accuracy")},
        (LONGEST_BATCH, VALIDATION, SAVING, LATER_EPOCHS),
    ),
    Script(
        "run_clm",
        transformers("examples/pytorch/language-modeling"),
        """python run_clm.py --model_name_or_path gpt2 --dataset_name articles --per_device_train_batch_size 8
        --per_device_eval_batch_size 8 --do_train --do_eval --output_dir out""",
        {"gpt2": data.gpt2, "articles": data.articles, "accuracy": evaluate("metrics/accuracy")},
        (VALIDATION, SAVING, LATER_EPOCHS),
    ),
    # It evaluates with `generate`. Reading its audio takes FFmpeg's shared libraries.
    Script(
        "whisper",
        transformers("examples/pytorch/speech-recognition"),
        """python run_speech_recognition_seq2seq.py --model_name_or_path whisper-small --dataset_name speech
        --language hindi --task transcribe --train_split_name train --eval_split_name test --max_steps 5000
        --output_dir out --per_device_train_batch_size 16 --gradient_accumulation_steps 2
        --per_device_eval_batch_size 16 --logging_steps 25 --learning_rate 1e-5 --warmup_steps 500
        --eval_strategy steps --eval_steps 1000 --save_strategy steps --save_steps 1000 --generation_max_length 225
        --max_duration_in_seconds 30 --text_column_name sentence --freeze_feature_encoder False
        --gradient_checkpointing --fp16 --do_train --do_eval --predict_with_generate""",
        {"whisper-small": data.whisper_small, "speech": data.speech, "wer": evaluate("metrics/wer")},
        (VALIDATION, SAVING),
    ),
    Script(
        "sentence_transformers",
        sbert("examples/sentence_transformer/training/sts"),
        "python training_stsbenchmark.py distilbert",
        {"distilbert": data.distilbert, "sentence-transformers/stsb": data.scored_pairs},
        (LONGEST_BATCH, VALIDATION, SAVING, LATER_EPOCHS),
        compared_with="",
    ),
    Script(
        "trl_sft",
        trl("trl/scripts"),
        """python sft.py --model_name_or_path smollm2 --dataset_name chats --learning_rate 2.0e-5
        --num_train_epochs 1 --packing --per_device_train_batch_size 2 --gradient_accumulation_steps 8
        --eos_token '<|im_end|>' --eval_strategy steps --eval_steps 100 --output_dir out""",
        {"smollm2": data.smollm2, "chats": data.chats},
        (VALIDATION, SAVING),
    ),
    Script(
        "trl_dpo",
        trl("trl/scripts"),
        """python dpo.py --dataset_name preferences --model_name_or_path smollm2 --learning_rate 5.0e-7
        --num_train_epochs 1 --per_device_train_batch_size 2 --max_steps 1000 --gradient_accumulation_steps 8
        --eval_strategy steps --eval_steps 50 --output_dir out --no_remove_unused_columns""",
        {"smollm2": data.smollm2, "preferences": data.preferences},
        (LONGEST_BATCH, VALIDATION, SAVING),
    ),
    Script(
        "sdxl_lora",
        diffusers("examples/dreambooth"),
        """accelerate launch train_dreambooth_lora_sdxl.py --pretrained_model_name_or_path sdxl
        --instance_data_dir dog --pretrained_vae_model_name_or_path sdxl/vae --output_dir out --mixed_precision fp16
        --instance_prompt 'a photo of sks dog' --resolution 1024 --train_batch_size 1
        --gradient_accumulation_steps 4 --learning_rate 1e-4 --lr_scheduler constant --lr_warmup_steps 0
        --max_train_steps 500 --validation_prompt 'A photo of sks dog in a bucket' --validation_epochs 25 --seed 0""",
        {"sdxl": data.sdxl, "dog": data.dog_photos},
        (VALIDATION, SAVING, LATER_EPOCHS),
    ),
    Script(
        "flux_lora",
        diffusers("examples/dreambooth"),
        """accelerate launch train_dreambooth_lora_flux.py --pretrained_model_name_or_path flux
        --instance_data_dir dog --output_dir out --mixed_precision bf16 --instance_prompt 'a photo of sks dog'
        --resolution 512 --train_batch_size 1 --guidance_scale 1 --gradient_accumulation_steps 4 --optimizer prodigy
        --learning_rate 1. --lr_scheduler constant --lr_warmup_steps 0 --max_train_steps 500
        --validation_prompt 'A photo of sks dog in a bucket' --validation_epochs 25 --seed 0""",
        {"flux": data.flux, "dog": data.dog_photos},
        (VALIDATION, SAVING, LATER_EPOCHS),
        gpu="a100-80gb",
    ),
]
