//! Each described family has the parameters that PyTorch's `named_parameters()` lists.

use std::collections::BTreeSet;

use memfit_estimate::named_parameters;
use serde::Deserialize;

use crate::case::Case;

#[derive(Deserialize)]
struct Listed {
    parameters: Vec<(String, Vec<u64>)>,
    /// If it is left out, all of them do.
    requires_grad: Option<Vec<String>>,
}

/// A name without the modules that peft wraps around a model and its layers.
fn unwrapped(name: &str) -> String {
    name.trim_start_matches("base_model.model.").replace(".base_layer", "").replace(".default", "")
}

#[test]
fn names_and_shapes_are_those_of_named_parameters() {
    for line in include_str!("data/parameters.jsonl").lines() {
        let case: Case = serde_json::from_str(line).unwrap();
        let listed: Listed = serde_json::from_str(line).unwrap();
        let requires_grad = |name| listed.requires_grad.as_ref().is_none_or(|names| names.contains(name));
        let mut want: Vec<_> = listed
            .parameters
            .iter()
            .map(|(name, shape)| (unwrapped(name), shape.clone(), requires_grad(name)))
            .collect();
        let mut got = named_parameters(&case.model(), &case.job).unwrap();

        // A tied weight is listed under the first of its two names. Only XLM-RoBERTa registers its head first.
        if !want.iter().any(|(name, ..)| name.contains("word_embeddings"))
            && let Some((name, ..)) = got.iter_mut().find(|(name, ..)| name.contains("word_embeddings"))
        {
            *name = "lm_head.decoder.weight".to_owned();
        }
        // PyTorch lists a module's own parameters before its children's, but moves them to the card after.
        got.sort();
        want.sort();
        let [ours, theirs] = [&got, &want].map(BTreeSet::from_iter);
        let differences: Vec<_> = ours.symmetric_difference(&theirs).collect();
        assert!(got == want, "{} with {:?} differs in {differences:?}", case.model, case.job.head);
    }
}
