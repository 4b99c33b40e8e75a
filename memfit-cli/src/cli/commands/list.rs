//! `memfit list`.

use anyhow::Result;
use memfit_estimate::sleap::Training;
use memfit_estimate::{BuiltinPipeline, Configs, Gpu, Model};
use serde_json::json;

use super::Answer;
use crate::cli::render::{self, Align};

const SCHEMA: u32 = 1;

#[derive(clap::Args)]
#[command(after_help = "Examples:\n  memfit list models\n  memfit list gpus --json")]
pub(crate) struct Args {
    /// What to list
    what: What,

    /// Print JSON instead of a table
    #[arg(long)]
    json: bool,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum What {
    Models,
    Gpus,
}

pub(crate) fn run(args: &Args) -> Result<Answer> {
    let text = match args.what {
        What::Models => models(args.json)?,
        What::Gpus => gpus(args.json)?,
    };
    Ok(Answer { text, status: 0 })
}

fn models(as_json: bool) -> Result<String> {
    let mut entries = Vec::new();
    let mut rows = Vec::new();
    for (name, hub_id) in Model::builtins() {
        let model = Model::builtin(name)?;
        let family = model.family();
        let params = model.params();
        entries.push(json!({"name": name, "family": family, "params": params, "hub_id": hub_id}));
        rows.push([name.to_owned(), family.to_owned(), render::count(params), hub_id.to_owned()]);
    }
    for name in Model::torchvision_names() {
        let model = Model::torchvision(&name)?;
        let name = format!("torchvision:{name}");
        let family = model.family();
        let params = model.params();
        entries.push(json!({"name": name, "family": family, "params": params, "hub_id": null}));
        rows.push([name, family.to_owned(), render::count(params), String::new()]);
    }
    let mut pipelines = Vec::new();
    for &BuiltinPipeline { name, hub_id, params, .. } in Configs::builtin_pipelines() {
        pipelines.push(json!({"name": name, "params": params, "hub_id": hub_id}));
        rows.push([name.to_owned(), "diffusers".to_owned(), render::count(params), hub_id.to_owned()]);
    }
    let backbones: Vec<String> = Training::backbones().map(|name| format!("sleap:{name}")).collect();
    if as_json {
        return Ok(serde_json::to_string_pretty(
            &json!({"schema": SCHEMA, "sleap_backbones": backbones, "pipelines": pipelines, "models": entries}),
        )?);
    }
    let columns =
        [("name", Align::Left), ("family", Align::Left), ("params", Align::Right), ("hub id", Align::Left)];
    rows.extend(backbones.into_iter().map(|name| [name, "sleap".to_owned(), String::new(), String::new()]));
    Ok(render::table(columns, &rows))
}

fn gpus(as_json: bool) -> Result<String> {
    if as_json {
        return Ok(serde_json::to_string_pretty(&json!({"schema": SCHEMA, "gpus": Gpu::builtins()}))?);
    }
    let row = |gpu: &Gpu| {
        let capability =
            gpu.compute_capability.map_or("not CUDA".to_owned(), |(major, minor)| format!("{major}.{minor}"));
        [
            gpu.name.clone().unwrap_or_default(),
            gpu.capacity_bytes.map(render::size).unwrap_or_default(),
            capability,
        ]
    };
    let kinds = Gpu::builtins_by_kind();
    let names = kinds.iter().flat_map(|(_, gpus)| gpus).filter_map(|gpu| gpu.name.as_ref());
    let width = names.map(String::len).max().unwrap_or(0);
    let table = |(kind, gpus): (&str, Vec<Gpu>)| {
        // One width for the names lines the tables up.
        let title = format!("{kind:width$}");
        let columns = [
            (title.as_str(), Align::Left),
            ("as PyTorch sees it", Align::Right),
            ("compute capability", Align::Right),
        ];
        render::table(columns, &gpus.iter().map(row).collect::<Vec<_>>())
    };
    Ok(kinds.into_iter().map(table).collect::<Vec<_>>().join("\n\n"))
}
