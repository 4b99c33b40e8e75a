//! Finding SLEAP's configs, and the encoders that they name.

use crate::Sandbox;

const LEGACY: &str = r#"{
    "data": {"preprocessing": {"target_height": 256, "target_width": 256}},
    "model": {"backbone": {"unet": {"filters": 16}}, "heads": {"centroid": {"output_stride": 2}}}
}"#;

#[test]
fn a_legacy_config_is_read_alone_or_from_its_folder() {
    let sandbox = Sandbox::new();
    sandbox.write("run/training_config.json", LEGACY);
    sandbox.write("wrong.json", &LEGACY.replace("unet", "leap"));
    let params =
        |model: &str| sandbox.run(&format!("estimate {model} --gpu 8GiB --json")).json()["params"].clone();
    let want = params("sleap:unet --image 256 --filters 16 --head centroid --output-stride 2");
    assert!(want.is_u64());
    assert_eq!([params("run"), params("run/training_config.json")], [want.clone(), want]);
    sandbox.run("estimate wrong.json").assert_error("sleap-nn needs a unet");
}

#[test]
fn a_pretrained_encoder_is_read_from_the_folder_that_the_config_names() {
    let sandbox = Sandbox::new();
    let resnet_18 = r#"{
        "model_type": "resnet", "layer_type": "basic", "depths": [2, 2, 2, 2], "hidden_sizes": [64, 128, 256, 512]
    }"#;
    sandbox.write("encoder/config.json", resnet_18);
    let estimate = |name: &str| {
        let backbone = format!("backbone_config: {{pretrained: {{model_name: {name}}}}}");
        sandbox.write("run.yaml", &format!("model_config: {{{backbone}, head_configs: {{centroid: {{}}}}}}"));
        sandbox.run("estimate run.yaml --image 256 --gpu 8GiB --json")
    };
    let [own, builtin] =
        ["encoder", "microsoft/resnet-18"].map(|name| estimate(name).json()["params"].as_u64().unwrap());
    assert_eq!(own, builtin);
    estimate("elsewhere").assert_error("no such folder");
}

#[test]
fn advice_has_sleap_nns_keys_and_a_slip_in_one_is_named() {
    let sandbox = Sandbox::new();
    let estimate = |key: &str| {
        let model = "model_config: {backbone_config: {unet: {}}, head_configs: {centroid: {}}}";
        sandbox.write("run.yaml", &format!("{model}\ntrainer_config: {{train_data_loader: {{{key}: 64}}}}"));
        sandbox.run("estimate run.yaml --image 1024 --gpu 8GiB")
    };
    assert!(estimate("batch_size").stdout.contains("trainer_config.train_data_loader.batch_size="));
    let slip = estimate("batchsize");
    assert!(slip.status == 3 && slip.stdout.contains("a slip for batch_size"), "{slip:?}");
}
