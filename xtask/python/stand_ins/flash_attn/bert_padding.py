"""transformers has its own copy of these two functions, for FlashAttention 3."""

from importlib import import_module

_utils = import_module("transformers.modeling_flash_attention_utils")

pad_input = _utils._pad_input
unpad_input = _utils._unpad_input
