"""Trains FLUX.2 klein 4B with one of peft's methods, as `method_comparison/image-gen/run.py` in peft does.

That is at 512 px and batch 2, in bf16 with checkpointing. The argument is the method's config as JSON, or null.
"""

import json
import sys

import peft
import torch
from diffusers import Flux2Transformer2DModel
from transformers import Dinov2Config, Dinov2Model

config = json.loads(sys.argv[1])
# The published loop keeps its judge and its encoded prompts on the card. The number of prompts is assumed.
judge = Dinov2Model(Dinov2Config(image_size=518)).cuda()
prompts = torch.zeros(14, 512, 7680, dtype=torch.bfloat16, device="cuda")
model = Flux2Transformer2DModel(
    num_layers=5, num_single_layers=20, num_attention_heads=24, joint_attention_dim=7680, guidance_embeds=False
).to(torch.bfloat16)
model.enable_gradient_checkpointing()
# The published loop moves the model after it adds the adapter. Doing so before as well keeps the adapter's
# initialization off the host, and takes more of the card only if the base weights are meant to stay behind.
if not (config or {}).get("runtime_offload_base_weight"):
    model.cuda()
if config:
    model = peft.get_peft_model(model, peft.PeftConfig.from_peft_type(**config))
model.cuda()
optimizer = torch.optim.AdamW(model.parameters(), lr=1e-4)
torch.cuda.empty_cache()

for step in range(1, 11):
    latents = torch.randn(2, 1024, 128, dtype=torch.bfloat16, device="cuda")
    optimizer.zero_grad()
    (prediction,) = model(
        hidden_states=latents,
        encoder_hidden_states=prompts[:2].clone(),
        timestep=torch.rand(2, device="cuda"),
        txt_ids=torch.zeros(2, 512, 4, dtype=torch.long, device="cuda"),
        img_ids=torch.zeros(2, 1024, 4, dtype=torch.long, device="cuda"),
        return_dict=False,
    )
    (prediction.float() - latents.float()).square().mean().backward()
    torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0)
    optimizer.step()
    if hasattr(model, "update_and_allocate"):  # AdaLoRA scores its weights after each step.
        model.update_and_allocate(step)
