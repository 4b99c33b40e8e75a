//! Makes all that follows from the table of fields, so that a new field is one more row of it.

/// Defines `Job`, `Settings`, `Setting` and `Field`.
///
/// A job's row reads `Variant(type of a value) => name: type in the job = default`. The other rows
/// have no place in a job, and end after the name.
macro_rules! fields {
    (
        $(#[$about_job:meta])*
        pub struct Job {
            $($(#[$doc:meta])* $variant:ident($value:ty) => $name:ident: $stored:ty = $default:expr,)+
        }
        sleap { $($(#[$sleap_doc:meta])* $sleap_variant:ident($sleap_value:ty) => $sleap_name:ident,)+ }
        others { $($(#[$other_doc:meta])* $other_variant:ident($other_value:ty) => $other_name:ident,)+ }
    ) => {
        $(#[$about_job])*
        pub struct Job {
            $($(#[$doc])* pub $name: $stored,)+
        }

        impl Default for Job {
            fn default() -> Self {
                Self { $($name: $default,)+ }
            }
        }

        impl Job {
            $(setter!($name, $value);)+

            /// This job, with each of its fields that `settings` has a value for.
            #[must_use]
            pub fn with(mut self, settings: &Settings) -> Self {
                $(if let Some(value) = &settings.$name {
                    self.$name = Clone::clone(value).into();
                })+
                self
            }

            /// Each of its fields that has a value.
            pub fn settings(&self) -> Settings {
                Settings { $($name: Clone::clone(&self.$name).into(),)+ ..Settings::default() }
            }
        }

        impl Field {
            /// The fields of a [`Job`].
            pub const JOB: &[Self] = &[$(Self::$variant),+];
            /// The fields that a SLEAP [training run](crate::sleap::Training) has besides.
            pub const SLEAP: &[Self] = &[$(Self::$sleap_variant),+];
        }

        by_name! {
            $($(#[$doc])* $variant($value) => $name,)+
            $($(#[$sleap_doc])* $sleap_variant($sleap_value) => $sleap_name,)+
            $($(#[$other_doc])* $other_variant($other_value) => $other_name,)+
        }
    };
}

/// Defines a job's builder method for one field.
macro_rules! setter {
    // The mode goes to `Job::new`. The other two take borrowed text, so they are written out.
    (mode, $value:ty) => {};
    (lora_targets, $value:ty) => {};
    (alloc_conf, $value:ty) => {};
    ($name:ident, $value:ty) => {
        #[doc = concat!("Sets [`", stringify!($name), "`](Self#structfield.", stringify!($name), ").")]
        #[must_use]
        pub fn $name(mut self, $name: $value) -> Self {
            self.$name = $name.into();
            self
        }
    };
}

/// Defines the types with which a field is named, read and set at run time.
macro_rules! by_name {
    ($($(#[$doc:meta])* $variant:ident($value:ty) => $name:ident,)+) => {
        /// Something that a user can set. It parses from its name, and displays as it.
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
        pub enum Field {
            $($(#[$doc])* $variant,)+
        }

        /// A field with a value.
        #[derive(Clone, Debug, PartialEq)]
        pub enum Setting {
            $($(#[$doc])* $variant($value),)+
        }

        /// What a user has said, and no defaults. Flags, JSON and configs are all read into this.
        ///
        /// ```
        /// use memfit_estimate::{Field, Model, Precision, Settings};
        ///
        /// let mut given: Settings = serde_json::from_str(r#"{"engine": "vllm"}"#)?;
        /// given.set("context".parse::<Field>()?.parse("32k")?);
        /// let job = given.job_for(&Model::builtin("llama-3.1-8b")?);
        /// assert_eq!((job.seq, job.precision), (Some(32_768), Precision::Bf16));
        /// # Ok::<(), Box<dyn std::error::Error>>(())
        /// ```
        #[derive(Clone, Debug, Default, PartialEq)]
        #[non_exhaustive]
        pub struct Settings {
            $($(#[$doc])* pub $name: Option<$value>,)+
        }

        impl Field {
            /// Its name in Rust and in JSON, such as `lora_rank`.
            pub fn name(self) -> &'static str {
                match self {
                    $(Self::$variant => stringify!($name),)+
                }
            }

            /// The values that it takes, if they are a few named ones.
            pub fn choices(self) -> Vec<String> {
                match self {
                    $(Self::$variant => <$value as Value>::choices(),)+
                }
            }

            /// Reads a value as people write it: `32k`, `bfloat16`, `480x640`, `q_proj,v_proj` or `true`.
            ///
            /// # Errors
            /// If this field has no such value.
            pub fn parse(self, text: &str) -> Result<Setting, BadValue> {
                let setting = match self {
                    $(Self::$variant => <$value as Value>::read(text).map(Setting::$variant),)+
                };
                setting.map_err(|problem| BadValue { field: self, given: text.to_owned(), problem })
            }
        }

        impl Setting {
            /// The field that it sets.
            pub fn field(&self) -> Field {
                match self {
                    $(Self::$variant(_) => Field::$variant,)+
                }
            }

            /// Whether it is on, if its field is a switch.
            pub fn as_switch(&self) -> Option<bool> {
                match self {
                    $(Self::$variant(value) => Value::as_switch(value),)+
                }
            }

            /// Its value, in the form that [`Field::parse`] reads.
            pub fn value(&self) -> String {
                match self {
                    $(Self::$variant(value) => Value::write(value),)+
                }
            }
        }

        impl Settings {
            /// Sets a field, in place of any value that it had.
            pub fn set(&mut self, setting: Setting) {
                match setting {
                    $(Setting::$variant(value) => self.$name = Some(value),)+
                }
            }

            /// Each field that is set, in a fixed order.
            pub fn iter(&self) -> impl Iterator<Item = Setting> + use<> {
                [$(Clone::clone(&self.$name).map(Setting::$variant)),+].into_iter().flatten()
            }
        }
    };
}

pub(super) use {by_name, fields, setter};
