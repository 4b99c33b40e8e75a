//! The flags that say which batch is wanted, and how a trial ends.

use std::time::Duration;

use anyhow::{Result, bail};
use memfit_search::{Goal, Search};

use super::units;

#[derive(Clone, Copy, clap::ValueEnum)]
enum GoalFlag {
    /// The largest batch that fits
    Largest,
    /// --start if it fits, and otherwise the largest smaller batch that does
    Decrease,
    /// The first batch whose peak is in --band
    BigEnough,
}

#[derive(clap::Args)]
#[command(next_help_heading = "Goal")]
pub(crate) struct GoalFlags {
    /// Which batch is wanted
    #[arg(long, value_enum, default_value = "largest")]
    goal: GoalFlag,

    /// The first batch to try [default: the remembered batch, or 8]
    #[arg(long, value_name = "N", value_parser = units::count, allow_negative_numbers = true)]
    start: Option<u64>,

    /// The smallest batch to try [default: 1, and 2 for big-enough]
    #[arg(long, value_name = "N", value_parser = units::count, allow_negative_numbers = true)]
    min: Option<u64>,

    /// The largest batch to try, such as the data set's size [default: 65535]
    #[arg(long, value_name = "N", value_parser = units::count, allow_negative_numbers = true)]
    max: Option<u64>,

    /// Accept a batch this close to the largest, to save trials
    #[arg(long, value_name = "PERCENT", default_value = "0%", value_parser = units::percent, allow_hyphen_values = true)]
    tolerance: f64,

    /// Try only multiples of this
    #[arg(long, value_name = "N", default_value = "1", value_parser = units::count)]
    multiple_of: u64,

    /// Try only powers of two
    #[arg(long)]
    power_of_two: bool,

    /// Try only divisors of this global batch, and print the gradient accumulation that reaches it
    #[arg(long, value_name = "N", value_parser = units::count)]
    global_batch: Option<u64>,

    /// For a loader with drop_last=True, where --max is the data set's size: skip batches between half of --max and --max
    #[arg(long, requires = "max")]
    drop_last: bool,

    /// For --goal big-enough, the range of peaks to aim for, in percent of the card [default: 80-85]
    #[arg(long, value_name = "LOW-HIGH", value_parser = band)]
    band: Option<(f64, f64)>,
}

impl GoalFlags {
    pub(crate) fn search(&self) -> Result<Search> {
        let goal = match self.goal {
            GoalFlag::Largest => Goal::Largest,
            GoalFlag::Decrease if self.start.is_none() => {
                bail!("--goal decrease needs the batch to decrease from; give it as --start N")
            }
            GoalFlag::Decrease => Goal::Decrease,
            GoalFlag::BigEnough => Goal::BigEnough,
        };
        let mut search = Search::new()
            .goal(goal)
            .tolerance_percent(self.tolerance)
            .multiple_of(self.multiple_of)
            .power_of_two(self.power_of_two)
            .drop_last(self.drop_last);
        search = self.start.into_iter().fold(search, Search::start);
        search = self.min.into_iter().fold(search, Search::min);
        search = self.max.into_iter().fold(search, Search::max);
        search = self.global_batch.into_iter().fold(search, Search::global_batch);
        match self.band {
            Some(_) if goal != Goal::BigEnough => bail!("--band is only for --goal big-enough"),
            Some((low, high)) => search = search.band(low, high),
            None => {}
        }
        Ok(search)
    }
}

fn band(text: &str) -> Result<(f64, f64), String> {
    let (low, high) = text.split_once(['-', ',']).ok_or("give two percentages, such as 80-85")?;
    Ok((units::percent(low)?, units::percent(high)?))
}

#[derive(clap::Args)]
#[command(next_help_heading = "Trials")]
pub(crate) struct TrialFlags {
    /// End a PyTorch trial after this many optimizer steps [default: skip ahead to its longest batch and its validation]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u64).range(1..))]
    pub(crate) steps: Option<u64>,

    /// Count a trial that is still running after this time as fitting
    #[arg(long, value_name = "TIME", value_parser = units::positive_time)]
    pub(crate) trial_time: Option<Duration>,

    /// Give up on a trial that is still running after this time
    #[arg(long, value_name = "TIME", default_value = "30m", value_parser = units::positive_time)]
    pub(crate) timeout: Duration,

    /// Show the trials' own output, on standard error
    #[arg(long, short)]
    pub(crate) verbose: bool,
}
