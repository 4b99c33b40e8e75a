//! What a command prints, and the status that it exits with.

use anstream::adapter::strip_str;
use anyhow::Result;
use memfit_estimate::Verdict;
use serde_json::{Value, json};

use crate::cli::{caller, export, render};

/// The exit status of an error. It is clap's too, and keeps "broke" apart from "does not fit".
pub(crate) const ERROR: u8 = 2;

/// The exit status of an answer: 1 for a no, 3 for an unknown, and otherwise 0.
pub(super) fn status_of(verdict: Verdict) -> u8 {
    match verdict {
        Verdict::DoesNotFit => 1,
        Verdict::Unknown => 3,
        Verdict::Fits | Verdict::Tight | Verdict::NoCard => 0,
    }
}

pub(crate) struct Answer {
    pub(crate) text: String,
    pub(crate) status: u8,
}

/// One answer in both its forms.
pub(super) struct Report {
    pub(super) json: String,
    pub(super) text: String,
    pub(super) status: u8,
}

impl Answer {
    /// For a command whose standard output belongs to its job.
    pub(crate) fn silent(status: u8) -> Self {
        Self { text: String::new(), status }
    }

    /// A person gets the `message` on standard error.
    pub(crate) fn failure(message: &str) -> Self {
        if !caller::is_python() {
            render::progress(message);
            return Self::silent(ERROR);
        }
        let message = strip_str(message).to_string();
        let message = message.trim().trim_start_matches("error: ");
        Self { text: json!({"error": message}).to_string(), status: ERROR }
    }
}

impl Report {
    /// In the form that was asked for. A notebook shows the text as it is.
    pub(super) fn answer(self, as_json: bool) -> Result<Answer> {
        self.illustrated(as_json, export::notebook::plain)
    }

    /// The same, where a notebook shows the `html` that is made with the text.
    pub(super) fn illustrated(self, as_json: bool, html: impl FnOnce(&str) -> String) -> Result<Answer> {
        let Self { json, text, status } = self;
        if !caller::is_python() {
            return Ok(Answer { text: if as_json { json } else { text }, status });
        }
        let text = strip_str(&text).to_string();
        let reply = json!({"json": serde_json::from_str::<Value>(&json)?, "html": html(&text), "text": text});
        Ok(Answer { text: reply.to_string(), status })
    }
}
