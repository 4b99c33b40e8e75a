//! A run's records, folded into a bounded summary.

mod curve;
mod growth;
mod statistics;

use std::collections::VecDeque;
use std::time::Duration;

use curve::Curve;
pub use growth::Growth;
pub use statistics::Statistics;

use crate::record::{Alert, Ending, Event, Marks, Memory, Record, Run, Sample};
use crate::stages::Stages;

/// Of each kind of event, the latest are kept.
const MOST_EVENTS: usize = 1000;
/// The stage that a job is in before it names one.
const FIRST_STAGE: &str = "(start)";

/// What a run used. It takes about the same memory after a month as after an hour.
///
/// The statistics and the stages count every sample. Only [`samples`](Self::samples) is thinned.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Results {
    run: Run,
    duration: Duration,
    curve: Curve,
    latest: Option<Sample>,
    statistics: [Option<Statistics>; 2],
    mapped_files_peak: Option<u64>,
    limits: [Option<u64>; 2],
    marks: Marks,
    /// When the framework's allocated peak rose, and to what.
    mark_curve: Curve,
    stages: Stages,
    /// The row of the current stage, once the job has named one.
    stage: Option<usize>,
    stage_starts: VecDeque<(Duration, usize)>,
    alerts: VecDeque<(Duration, Alert)>,
    alert_count: u64,
    events: VecDeque<(Duration, Event)>,
    exception: Option<String>,
    ending: Option<Ending>,
}

fn keep<T>(latest: &mut VecDeque<T>, item: T) {
    if latest.len() == MOST_EVENTS {
        latest.pop_front();
    }
    latest.push_back(item);
}

impl Results {
    /// The results of a run in which nothing has happened yet.
    pub fn new(run: Run) -> Self {
        Self { run, ..Self::default() }
    }

    /// Takes in the next record.
    pub fn add(&mut self, record: Record) {
        let (Record::Sample(Sample { time, .. }) | Record::Event(time, _)) = record;
        if let Some(row) = self.stage {
            self.stages.lengthen(row, time.saturating_sub(self.duration));
        }
        self.duration = self.duration.max(time);
        match record {
            Record::Sample(sample) => self.add_sample(sample),
            Record::Event(time, event) => self.add_event(time, event),
        }
    }

    fn add_sample(&mut self, sample: Sample) {
        self.curve.add(sample);
        self.latest = Some(sample);
        self.mapped_files_peak = self.mapped_files_peak.max(sample.host_mapped_files);
        for memory in Memory::BOTH {
            Statistics::add(&mut self.statistics[memory as usize], &sample, memory);
        }
        self.raise_stage(sample.highest(Memory::Host), sample.gpu);
    }

    fn add_event(&mut self, time: Duration, event: Event) {
        match event {
            Event::Stage(name) => self.enter_stage(time, &name),
            Event::Marks(marks) => self.add_marks(time, marks),
            Event::Limit(memory, bytes) => self.limits[memory as usize] = Some(bytes),
            Event::Alert(alert) => {
                self.alert_count += 1;
                keep(&mut self.alerts, (time, alert));
            }
            Event::Exception(ref text) => {
                // In a distributed job, the first is the cause of the others.
                self.exception.get_or_insert_with(|| text.clone());
                keep(&mut self.events, (time, event));
            }
            Event::Note(_) => keep(&mut self.events, (time, event)),
            Event::Work(_) | Event::Done => {}
            Event::End(ending) => self.ending = Some(ending),
        }
    }

    fn enter_stage(&mut self, time: Duration, name: &str) {
        if self.stage.is_none() && self.latest.is_some() {
            let row = self.stages.enter(FIRST_STAGE);
            self.stages.lengthen(row, time);
            self.stage = Some(row);
            self.raise_stage(self.peak(Memory::Host), self.peak(Memory::Gpu));
        }
        let row = self.stages.enter(name);
        self.stages.lengthen(row, Duration::ZERO);
        self.stage = Some(row);
        keep(&mut self.stage_starts, (time, row));
        let latest = self.latest.unwrap_or_default();
        self.raise_stage(latest.host, latest.gpu);
    }

    fn add_marks(&mut self, time: Duration, new: Marks) {
        if new.gpu_peak_bytes > self.marks.gpu_peak_bytes {
            if self.marks.gpu_peak_bytes.is_none() {
                self.stages.forget_gpu();
            }
            self.mark_curve.add(Sample::new(time, None, new.gpu_peak_bytes));
        }
        self.marks = Marks {
            gpu_peak_bytes: self.marks.gpu_peak_bytes.max(new.gpu_peak_bytes),
            gpu_reserved_peak_bytes: self.marks.gpu_reserved_peak_bytes.max(new.gpu_reserved_peak_bytes),
            gpu_reserved_bytes: new.gpu_reserved_bytes.or(self.marks.gpu_reserved_bytes),
            gpus: self.marks.gpus.max(new.gpus),
        };
        self.raise_stage(None, None);
    }

    /// A framework's figure is exact where a sampled one is not, so stages show that once there is one.
    fn raise_stage(&mut self, host: Option<u64>, gpu: Option<u64>) {
        if let Some(row) = self.stage {
            self.stages.raise(row, Memory::Host, host);
            self.stages.raise(row, Memory::Gpu, self.marks.gpu_peak_bytes.or(gpu));
        }
    }

    /// What was tracked.
    pub fn run(&self) -> &Run {
        &self.run
    }

    /// From the start to the latest record.
    pub fn duration(&self) -> Duration {
        self.duration
    }

    /// How many samples were taken.
    pub fn sample_count(&self) -> u64 {
        self.curve.count()
    }

    /// The samples, with their times. Beyond 2,048, neighbours are merged by keeping their highest levels.
    pub fn samples(&self) -> &[Sample] {
        self.curve.points()
    }

    /// The latest sample, as it was taken.
    pub fn latest(&self) -> Option<Sample> {
        self.latest
    }

    /// The highest level that a memory's source reached, spikes included.
    pub fn peak(&self, memory: Memory) -> Option<u64> {
        self.statistics(memory).map(|statistics| statistics.peak)
    }

    /// The highest sample of mapped files, which are no part of the host's peak.
    pub fn mapped_files_peak(&self) -> Option<u64> {
        self.mapped_files_peak
    }

    /// The peak, mean, minimum and growth rate of a memory that was measured at least once.
    pub fn statistics(&self, memory: Memory) -> Option<&Statistics> {
        self.statistics[memory as usize].as_ref()
    }

    /// The growth over the second half of the run, if it is steady.
    pub fn steady_growth(&self, memory: Memory) -> Option<Growth> {
        growth::steady(self.samples(), memory, self.limit(memory))
    }

    /// The most that the job can have of a memory, if that was recorded.
    pub fn limit(&self, memory: Memory) -> Option<u64> {
        self.limits[memory as usize]
    }

    /// The highest marks that the job's framework reported.
    pub fn marks(&self) -> Marks {
        self.marks
    }

    /// Each rise of the framework's allocated peak, as the `gpu` of a sample. Thinned like the samples.
    pub fn mark_samples(&self) -> &[Sample] {
        self.mark_curve.points()
    }

    /// The stages. Their GPU figure is the framework's high-water mark so far, if it reports one.
    pub fn stages(&self) -> &Stages {
        &self.stages
    }

    /// When the latest 1,000 stages began.
    pub fn stage_starts(&self) -> impl Iterator<Item = (Duration, &str)> {
        self.stage_starts.iter().map(|&(time, row)| (time, self.stages.all()[row].name.as_str()))
    }

    /// The stage that the job is in, or ended in.
    pub fn last_stage(&self) -> Option<&str> {
        self.stage.map(|row| self.stages.all()[row].name.as_str())
    }

    /// The latest 1,000 alerts, with their times.
    pub fn alerts(&self) -> impl DoubleEndedIterator<Item = &(Duration, Alert)> {
        self.alerts.iter()
    }

    /// How many alerts there were.
    pub fn alert_count(&self) -> u64 {
        self.alert_count
    }

    /// The latest 1,000 notes and exceptions, with their times.
    pub fn events(&self) -> impl DoubleEndedIterator<Item = &(Duration, Event)> {
        self.events.iter()
    }

    /// The first exception that nothing caught.
    pub fn exception(&self) -> Option<&str> {
        self.exception.as_deref()
    }

    /// How the job ended. `None` while it runs, or if its tracker was killed.
    pub fn ending(&self) -> Option<&Ending> {
        self.ending.as_ref()
    }
}
