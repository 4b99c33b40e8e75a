//! The command that starts a served job.

use std::path::Path;

use memfit_estimate::{Engine, Estimate, Model, Verdict};

use super::context::Context;
use super::words::harmless;
use super::{BOLD, LABEL_WIDTH, WIDTH, paint, wrap};
use crate::hub::RepoId;
use crate::shell::quoted;
use crate::source::Source;

/// Stands for a checkpoint whose place is not known.
const UNKNOWN: &str = "MODEL";

/// The program and its arguments. `None` for transformers, and for a job that does not fit.
pub(super) fn command(
    estimate: &Estimate,
    gguf_arguments: &[String],
    context: &Context,
) -> Option<Vec<String>> {
    let flags = &estimate.serving.as_ref().filter(|_| estimate.verdict != Verdict::DoesNotFit)?.engine_flags;
    match estimate.job.engine? {
        Engine::Vllm => {
            let program = ["vllm".to_owned(), "serve".to_owned(), checkpoint(context)];
            let trust = context.trusts_remote_code.then(|| "--trust-remote-code".to_owned());
            Some(program.into_iter().chain(flags.iter().cloned()).chain(trust).collect())
        }
        Engine::LlamaCpp => Some(llama_server(gguf_arguments, flags)),
        Engine::Transformers => None,
    }
}

/// `model` has the arguments that name a GGUF, or none if only its config is known.
pub(super) fn llama_server(model: &[String], flags: &[String]) -> Vec<String> {
    let unknown = ["--model", "MODEL.gguf"].map(str::to_owned);
    let model = if model.is_empty() { &unknown[..] } else { model };
    // That flag only keeps llama.cpp from looking for a projector.
    let is_text_only = flags.iter().any(|flag| flag == "--no-mmproj");
    let model = model.chunks(2).filter(|pair| !(is_text_only && pair[0] == "--mmproj")).flatten();
    ["llama-server".to_owned()].into_iter().chain(model.chain(flags).cloned()).collect()
}

/// The model as an engine that reads Hugging Face checkpoints is told of it.
pub(super) fn checkpoint(context: &Context) -> String {
    let name = &context.model;
    let path = Path::new(name);
    match context.source {
        Source::Builtin => Model::builtin_hub_id(name).unwrap_or(UNKNOWN).to_owned(),
        Source::Hub | Source::HubCache => RepoId::parse(name).map_or(name.clone(), |repo| repo.to_string()),
        Source::File if path.is_dir() || name.ends_with(".gguf") => name.clone(),
        Source::File if path.ends_with("config.json") || name.ends_with(".safetensors") => {
            let folder = path.parent().filter(|folder| !folder.as_os_str().is_empty());
            folder.unwrap_or(Path::new(".")).display().to_string()
        }
        // A config of any other name does not say where its weights are.
        Source::File => UNKNOWN.to_owned(),
    }
}

/// A command in lines that can be pasted as they are. A flag stays on one line with its value.
pub(super) fn lines(command: &[String]) -> Vec<String> {
    let pieces: Vec<String> = command.chunk_by(|_, next| !next.starts_with("--")).map(quoted).collect();
    let lines = wrap(pieces.iter().map(String::as_str), " ", WIDTH - LABEL_WIDTH - 2);
    let last = lines.len() - 1;
    let line = |(place, text): (usize, &String)| {
        let label = paint(BOLD, format!("{:LABEL_WIDTH$}", if place == 0 { "Run" } else { "" }));
        format!("{label}{}{}", harmless(text), if place < last { " \\" } else { "" })
    };
    lines.iter().enumerate().map(line).collect()
}
