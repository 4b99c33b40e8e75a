//! The flag that says how many cards a rehearsed job has.

#[derive(clap::Args)]
pub(crate) struct RankFlags {
    /// The number of cards. Ranks are rehearsed one at a time, as if torchrun had started them [default: 1]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u16).range(1..=64))]
    pub(crate) gpus: Option<u16>,
}

impl RankFlags {
    pub(crate) fn count(&self) -> u16 {
        self.gpus.unwrap_or(1)
    }
}
