//! Sentences that name fields, so that each program can show them under the names that its users know.

use std::borrow::Cow;
use std::fmt;

use serde::{Deserialize, Deserializer, Serialize, Serializer};

use crate::job::{Field, Setting};

/// How a program's users write fields: as flags, say, or as the keys of a config.
pub trait Naming {
    /// A field by itself.
    fn field(&self, field: Field) -> String;

    /// A field with its value.
    fn setting(&self, setting: &Setting) -> String {
        format!("{} {}", self.field(setting.field()), setting.value())
    }
}

/// Names fields as Rust and JSON do.
struct InBackticks;

impl Naming for InBackticks {
    fn field(&self, field: Field) -> String {
        format!("`{field}`")
    }
}

/// Text with fields and settings in it. It displays and serializes with their names in Rust and JSON.
///
/// Two messages are equal if they read the same.
#[derive(Clone, Debug)]
pub struct Message(Vec<Piece>);

#[derive(Clone, Debug)]
enum Piece {
    Text(Cow<'static, str>),
    Field(Field),
    Setting(Setting),
}

/// Joins text, fields and settings: `message!["needs a rank; add ", Setting::LoraRank(16)]`.
macro_rules! message {
    ($($piece:expr),+ $(,)?) => {
        $crate::message::Message::from_iter([$($crate::message::Message::from($piece)),+])
    };
}
pub(crate) use message;

impl Message {
    /// Its words, with each field as `naming` writes it. Text is left as it is, whatever it holds.
    pub fn worded(&self, naming: &dyn Naming) -> String {
        let words = self.0.iter().map(|piece| match piece {
            Piece::Text(text) => Cow::Borrowed(&**text),
            Piece::Field(field) => naming.field(*field).into(),
            Piece::Setting(setting) => naming.setting(setting).into(),
        });
        words.collect()
    }
}

impl fmt::Display for Message {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&self.worded(&InBackticks))
    }
}

impl PartialEq for Message {
    fn eq(&self, other: &Self) -> bool {
        self.worded(&InBackticks) == other.worded(&InBackticks)
    }
}

impl Eq for Message {}

impl Serialize for Message {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}

impl<'de> Deserialize<'de> for Message {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        String::deserialize(deserializer).map(Self::from)
    }
}

impl From<&'static str> for Message {
    fn from(text: &'static str) -> Self {
        Self(vec![Piece::Text(text.into())])
    }
}

impl From<String> for Message {
    fn from(text: String) -> Self {
        Self(vec![Piece::Text(text.into())])
    }
}

impl From<Field> for Message {
    fn from(field: Field) -> Self {
        Self(vec![Piece::Field(field)])
    }
}

impl From<Setting> for Message {
    fn from(setting: Setting) -> Self {
        Self(vec![Piece::Setting(setting)])
    }
}

impl FromIterator<Self> for Message {
    fn from_iter<I: IntoIterator<Item = Self>>(messages: I) -> Self {
        Self(messages.into_iter().flat_map(|message| message.0).collect())
    }
}
