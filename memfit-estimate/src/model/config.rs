//! Typed access to a config's fields, with errors that name the field and the fix.

use std::cell::RefCell;
use std::collections::BTreeSet;
use std::rc::Rc;

use serde_json::{Map, Value};

use super::caveat::{Caveat, When};
use crate::arithmetic::LARGEST_SIZE;
use crate::choice::Precision;
use crate::error::Error;
use crate::gap::{Gap, Part, config_field};
use crate::nn::Span;
use crate::suggest::is_slip;

/// The deepest public decoder has 126 layers.
pub(super) const MOST_LAYERS: u64 = 1024;

type Result<T> = std::result::Result<T, Error>;

/// A config as found on disk. A field that is `null` counts as missing, unless a method says otherwise.
pub(crate) struct Config {
    fields: Map<String, Value>,
    /// The fields that have been asked for. Shared with other views of the same model, but not with its parts.
    asked: Rc<RefCell<BTreeSet<String>>>,
    /// Shared with its parts.
    remarks: Rc<RefCell<Remarks>>,
}

/// What reading a config has brought up.
#[derive(Default)]
struct Remarks {
    defaulted: Vec<String>,
    caveats: Vec<Caveat>,
    /// The fields that have been asked for in any part.
    asked_anywhere: BTreeSet<String>,
}

impl Config {
    pub(crate) fn new(fields: Map<String, Value>) -> Self {
        Self { fields, asked: Rc::default(), remarks: Rc::default() }
    }

    /// A size that no default could stand in for.
    pub(crate) fn size(&self, field: &'static str) -> Result<u64> {
        self.optional_size(field)?.ok_or_else(|| self.missing(field))
    }

    /// A size with the family's default, which the estimate's notes will mention if it is used.
    pub(crate) fn size_or(&self, field: &'static str, default: u64) -> Result<u64> {
        Ok(self.optional_size(field)?.unwrap_or_else(|| {
            let all = &mut self.remarks.borrow_mut().defaulted;
            let entry = format!("{field} {default}");
            if !all.contains(&entry) {
                all.push(entry);
            }
            default
        }))
    }

    pub(crate) fn sizes_or<const N: usize>(&self, fields: [(&'static str, u64); N]) -> Result<[u64; N]> {
        let mut sizes = [0; N];
        for (size, (field, default)) in sizes.iter_mut().zip(fields) {
            *size = self.size_or(field, default)?;
        }
        Ok(sizes)
    }

    /// A count of things of which there may be none, which some configs write as -1.
    pub(crate) fn count_or(&self, field: &'static str, default: u64) -> Result<u64> {
        if self.number(field)? == Some(-1.0) {
            return Ok(0);
        }
        Ok(self.whole_number(field, 0, LARGEST_SIZE)?.unwrap_or(default))
    }

    /// A size that configs often leave out, because it follows from others.
    pub(crate) fn optional_size(&self, field: &'static str) -> Result<Option<u64>> {
        self.whole_number(field, 1, LARGEST_SIZE)
    }

    /// A size with a default if it is missing, for which `null` means that there is none.
    pub(crate) fn nullable_size(&self, field: &'static str, default: u64) -> Result<Option<u64>> {
        match (self.get(field), self.fields.contains_key(field)) {
            (None, true) => Ok(None),
            _ => self.size_or(field, default).map(Some),
        }
    }

    pub(crate) fn layers(&self, field: &'static str) -> Result<usize> {
        Ok(self.whole_number(field, 1, MOST_LAYERS)?.ok_or_else(|| self.missing(field))? as usize)
    }

    pub(crate) fn layers_or(&self, field: &'static str, default: usize) -> Result<usize> {
        Ok(self
            .whole_number(field, 1, MOST_LAYERS)?
            .map_or_else(|| self.size_or(field, default as u64), Ok)? as usize)
    }

    pub(crate) fn check_depth(field: &'static str, layers: usize) -> Result<()> {
        if (1..=MOST_LAYERS).contains(&(layers as u64)) {
            return Ok(());
        }
        Err(Error::Config {
            field,
            problem: format!("has {layers} layers; it must have from 1 to {MOST_LAYERS}"),
        })
    }

    /// For each layer, whether it is of this type and not of full attention: as `layer_types` says, or else `pattern`.
    pub(crate) fn layers_of_type(
        &self,
        name: &'static str,
        pattern: impl Fn(usize) -> bool,
    ) -> Result<Vec<bool>> {
        let known = ["full_attention", name];
        let layers = self.layers("num_hidden_layers")?;
        match self.texts("layer_types")? {
            None => Ok((0..layers).map(pattern).collect()),
            Some(types) if types.len() != layers => {
                let problem =
                    format!("has {} entries; it needs one for each of the {layers} layers", types.len());
                Err(Error::Config { field: "layer_types", problem })
            }
            Some(types) => match types.iter().find(|given| !known.contains(given)) {
                Some(given) => Err(Error::unknown("layer_types entry", given, known)),
                None => Ok(types.iter().map(|&given| given == name).collect()),
            },
        }
    }

    /// The span of each layer: a sliding `window` in those that `layer_types` names, or else that `slides` picks.
    pub(crate) fn spans(&self, window: Option<u64>, slides: impl Fn(usize) -> bool) -> Result<Vec<Span>> {
        let slides = self.layers_of_type("sliding_attention", slides)?;
        if window.is_none() && slides.contains(&true) {
            let problem = "is off, but some layers are of the sliding type; give its size".to_owned();
            return Err(Error::Config { field: "sliding_window", problem });
        }
        Ok(slides.into_iter().map(|slides| if slides { Span::new(window) } else { Span::Full }).collect())
    }

    /// The type of the checkpoint's weights, under its name since transformers 5 or before.
    pub(crate) fn dtype(&self) -> Result<Option<Precision>> {
        let stated_in = |config: &Self| config.precision("dtype").or_else(|| config.precision("torch_dtype"));
        Ok(stated_in(self).or(stated_in(&self.part("text_config")?)))
    }

    /// A type of floats, if the field names one that we know.
    pub(crate) fn precision(&self, field: &str) -> Option<Precision> {
        self.get(field)?.as_str()?.trim_start_matches("torch.").parse().ok()
    }

    /// The number of a layer, counted from 0.
    pub(crate) fn layer_or(&self, field: &'static str, default: usize) -> Result<usize> {
        Ok(self.whole_number(field, 0, LARGEST_SIZE)?.map_or(default, |layer| layer as usize))
    }

    /// A probability or a fraction.
    pub(crate) fn share(&self, field: &'static str, default: f64) -> Result<f64> {
        let share = |value: &Value| number(value).filter(|share| (0.0..=1.0).contains(share));
        Ok(self.read(field, "a number from 0 to 1", share)?.unwrap_or(default))
    }

    /// Whether a number is set, where `null` turns its feature off.
    pub(crate) fn has_number(&self, field: &'static str, default: bool) -> Result<bool> {
        Ok(self.read(field, "a number or null", number)?.is_some()
            || default && !self.fields.contains_key(field))
    }

    pub(crate) fn flag(&self, field: &'static str, default: bool) -> Result<bool> {
        let flag =
            |value: &Value| value.as_bool().or_else(|| value.as_str()?.trim().to_lowercase().parse().ok());
        Ok(self.read(field, "true or false", flag)?.unwrap_or(default))
    }

    /// Notes something in this config that changes the memory of some jobs, and that the description does not follow.
    pub(crate) fn not_modelled(&self, gap: Gap, when: When) {
        let all = &mut self.remarks.borrow_mut().caveats;
        let caveat = Caveat { gap, when };
        if !all.contains(&caveat) {
            all.push(caveat);
        }
    }

    /// The same for a flag which, if it is true, turns on something that takes more memory.
    pub(crate) fn more_if_true(&self, field: &'static str, when: When) -> Result<()> {
        if self.flag(field, false)? {
            self.not_modelled(Gap::more(config_field(field)), when);
        }
        Ok(())
    }

    /// Refuses a config that turns off a feature without which the model is not described.
    pub(crate) fn require(&self, field: &'static str) -> Result<()> {
        if self.flag(field, true)? {
            return Ok(());
        }
        Err(Error::Config {
            field,
            problem: "is false, and such a model is not supported; set it to true".to_owned(),
        })
    }

    pub(crate) fn number(&self, field: &'static str) -> Result<Option<f64>> {
        self.read(field, "a number", number)
    }

    /// A list of sizes that must be there.
    pub(crate) fn sizes(&self, field: &'static str) -> Result<Vec<u64>> {
        let size = |value: &Value| {
            number(value).filter(|size| size.fract() == 0.0 && (1.0..=LARGEST_SIZE as f64).contains(size))
        };
        let sizes = |value: &Value| value.as_array()?.iter().map(|value| Some(size(value)? as u64)).collect();
        self.read(field, "a list of sizes", sizes)?.ok_or_else(|| self.missing(field))
    }

    /// A list of layers' numbers, which is empty if it is missing.
    pub(crate) fn indices(&self, field: &'static str) -> Result<Vec<usize>> {
        let indices =
            |value: &Value| value.as_array()?.iter().map(|value| Some(number(value)? as usize)).collect();
        Ok(self.read(field, "a list of layers' numbers", indices)?.unwrap_or_default())
    }

    /// How many entries a list or an object has, if any.
    pub(crate) fn length(&self, field: &str) -> Option<u64> {
        let value = self.get(field)?;
        Some(value.as_array().map(Vec::len).or(value.as_object().map(Map::len))? as u64)
            .filter(|&length| length > 0)
    }

    /// The outputs of a classification head.
    pub(crate) fn classes(&self) -> Result<u64> {
        Ok(self.length("id2label").or(self.optional_size("num_labels")?).unwrap_or(2))
    }

    /// One of a few names. The first is the default.
    pub(crate) fn choice(&self, field: &'static str, names: &[&'static str]) -> Result<&'static str> {
        let name = self.text(field)?.unwrap_or(names[0]);
        names
            .iter()
            .copied()
            .find(|known| *known == name)
            .ok_or_else(|| Error::unknown(field, name, names.iter().copied()))
    }

    /// A nested section, which is empty if it is missing.
    pub(crate) fn part(&self, field: &'static str) -> Result<Self> {
        Ok(self.with_fields(self.section(field)?.cloned().unwrap_or_default()))
    }

    fn section(&self, field: &'static str) -> Result<Option<&Map<String, Value>>> {
        self.read(field, "an object", Value::as_object)
    }

    /// Each field as a section, by its name. One that is no object is `None`.
    pub(crate) fn parts(&self) -> impl Iterator<Item = (&str, Option<Self>)> {
        let part = |value: &Value| value.as_object().map(|fields| self.with_fields(fields.clone()));
        self.fields.iter().map(move |(name, value)| (name.as_str(), part(value)))
    }

    /// For a family that also takes some fields under a second name, which wins. Each pair is that name and the usual one.
    pub(crate) fn with_aliases(&self, aliases: &[(&str, &str)]) -> Self {
        let renamed =
            aliases.iter().filter_map(|&(alias, usual)| Some((usual.to_owned(), self.get(alias)?.clone())));
        self.view(self.fields.clone().into_iter().chain(renamed).collect())
    }

    /// A multimodal model's language model. Older configs have its fields at the top, and either place may tie the head.
    pub(crate) fn text_part(&self) -> Result<Self> {
        const TIED: &str = "tie_word_embeddings";
        let mut text = self.view(self.section("text_config")?.unwrap_or(&self.fields).clone());
        if let Some(tied) = self.get(TIED).filter(|&tied| tied == true || text.get(TIED).is_none()) {
            text.fields.insert(TIED.to_owned(), tied.clone());
        }
        Ok(text)
    }

    fn with_fields(&self, fields: Map<String, Value>) -> Self {
        Self { fields, asked: Rc::default(), remarks: self.remarks.clone() }
    }

    fn view(&self, fields: Map<String, Value>) -> Self {
        Self { asked: self.asked.clone(), ..self.with_fields(fields) }
    }

    pub(crate) fn was_asked_for(&self, field: &str) -> bool {
        self.asked.borrow().contains(field)
    }

    /// The fields that have something in them, and that nothing has asked for.
    pub(crate) fn unread(&self) -> impl Iterator<Item = &str> {
        let is_empty = |value: &Value| match value {
            Value::Array(list) => list.is_empty(),
            Value::Object(fields) => fields.is_empty(),
            other => other.is_null(),
        };
        let unread =
            self.fields.iter().filter(move |(name, value)| !is_empty(value) && !self.was_asked_for(name));
        unread.map(|(name, _)| name.as_str())
    }

    /// The fields that are not null.
    pub(crate) fn names(&self) -> Vec<&str> {
        self.fields.iter().filter(|(_, value)| !value.is_null()).map(|(name, _)| name.as_str()).collect()
    }

    pub(crate) fn text(&self, field: &'static str) -> Result<Option<&str>> {
        self.read(field, "a string", Value::as_str)
    }

    pub(crate) fn texts(&self, field: &'static str) -> Result<Option<Vec<&str>>> {
        self.read(field, "a list of strings", |value| value.as_array()?.iter().map(Value::as_str).collect())
    }

    /// The share of each head that RoPE rotates, under transformers 5's name or the `older` one.
    pub(crate) fn partial_rotary_factor(&self, older: &'static str, default: f64) -> Result<f64> {
        let default = self.share(older, default)?;
        self.part("rope_parameters")?.share("partial_rotary_factor", default)
    }

    /// Each size that took its default so far, with that default.
    pub(crate) fn defaulted(&self) -> Vec<String> {
        self.remarks.borrow().defaulted.clone()
    }

    /// All that was found not to be modelled so far.
    pub(crate) fn caveats(&self) -> Vec<Caveat> {
        self.remarks.borrow().caveats.clone()
    }

    pub(crate) fn get(&self, field: &str) -> Option<&Value> {
        self.asked.borrow_mut().insert(field.to_owned());
        self.remarks.borrow_mut().asked_anywhere.insert(field.to_owned());
        self.fields.get(field).filter(|value| !value.is_null())
    }

    /// Lists each field at any depth that is nearly the name of one which was asked for and is not beside it.
    pub(crate) fn account_for_slips(&self) {
        let asked = self.remarks.borrow().asked_anywhere.clone();
        for (name, part) in self.parts() {
            let is_meant = |meant: &&String| !self.fields.contains_key(*meant) && is_slip(name, meant);
            if let Some(meant) = asked.iter().find(is_meant).filter(|_| !asked.contains(name)) {
                let what = format!("{}, which looks like a slip for {meant}", config_field(name));
                self.not_modelled(Gap::either(what, Part::Everything), When::Always);
            }
            part.inspect(Self::account_for_slips);
        }
    }

    pub(crate) fn missing(&self, field: &'static str) -> Error {
        let misspelt = self.fields.keys().find(|other| (1..=2).contains(&strsim::osa_distance(field, other)));
        let fix = match misspelt {
            Some(other) => format!("is {other:?} a misspelling of it?"),
            None => "copy it from the model's own config.json".to_owned(),
        };
        Error::Config { field, problem: format!("is missing; {fix}") }
    }

    fn whole_number(&self, field: &'static str, least: u64, most: u64) -> Result<Option<u64>> {
        let in_range = |number: &f64| number.fract() == 0.0 && (least as f64..=most as f64).contains(number);
        let whole = |value: &Value| number(value).filter(in_range).map(|number| number as u64);
        self.read(field, &format!("a whole number from {least} to {most}"), whole)
    }

    fn read<'a, T>(
        &'a self,
        field: &'static str,
        wanted: &str,
        convert: impl Fn(&'a Value) -> Option<T>,
    ) -> Result<Option<T>> {
        let wrong = |value: &Value| Error::Config {
            field,
            problem: format!("is {:.40}; it must be {wanted}", value.to_string()),
        };
        self.get(field).map(|value| convert(value).ok_or_else(|| wrong(value))).transpose()
    }
}

/// Whether a layer is the last of each `period`.
pub(super) fn ends_period(layer: usize, period: u64) -> bool {
    (layer as u64 + 1).is_multiple_of(period)
}

/// A number, even if it was saved in quotes.
fn number(value: &Value) -> Option<f64> {
    value.as_f64().or_else(|| value.as_str()?.trim().parse().ok())
}
