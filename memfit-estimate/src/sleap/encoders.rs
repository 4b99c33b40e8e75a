//! The configs of the encoders that sleap-nn recommends, so that these need no download.

use serde_json::{Map, Value, json};

/// The one that sleap-nn takes if a config names none.
pub(super) const DEFAULT: &str = "facebook/convnextv2-nano-22k-224";

/// The fields of its `config.json` that decide its memory.
pub(super) fn builtin(model_name: &str) -> Option<Map<String, Value>> {
    let dinov2 = |model_type: &str, hidden_size: u64| {
        json!({
            "model_type": model_type, "hidden_size": hidden_size, "num_attention_heads": hidden_size / 64,
            "num_hidden_layers": 12, "patch_size": 14, "image_size": 518,
        })
    };
    let config = match model_name {
        DEFAULT => {
            json!({"model_type": "convnextv2", "depths": [2, 2, 8, 2], "hidden_sizes": [80, 160, 320, 640]})
        }
        "microsoft/resnet-18" => json!({
            "model_type": "resnet", "layer_type": "basic", "depths": [2, 2, 2, 2], "hidden_sizes": [64, 128, 256, 512],
        }),
        "microsoft/resnet-50" => {
            json!({"model_type": "resnet", "depths": [3, 4, 6, 3], "hidden_sizes": [256, 512, 1024, 2048]})
        }
        "microsoft/swinv2-tiny-patch4-window8-256" => json!({
            "model_type": "swinv2", "depths": [2, 2, 6, 2], "num_heads": [3, 6, 12, 24], "window_size": 8,
            "image_size": 256,
        }),
        "facebook/dinov2-small" => dinov2("dinov2", 384),
        "facebook/dinov2-base" => dinov2("dinov2", 768),
        "facebook/dinov2-with-registers-base" => dinov2("dinov2_with_registers", 768),
        _ => return None,
    };
    config.as_object().cloned()
}
