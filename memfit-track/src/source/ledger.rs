//! The memory of several processes, with the pages that they share counted once.
//!
//! Resident sizes are cheap, but count a shared page in each process. Proportional sizes (PSS) are
//! right, but dear. So each process's share moves with its resident size, the ledger counts the bytes
//! that this may have got wrong, and PSS is read when those matter and the CPU budget allows.

use std::collections::BTreeMap;
use std::time::Instant;

use super::members::Members;
use super::pacer::Pacer;
use super::procfs::{self, Held, OpenFiles, Resident, Stat};
use super::spikes::Spikes;

/// One part in this many of the total is an error that matters.
pub(super) const TOLERANCE: u64 = 50;
/// After reading PSS, it is not read again for this many times as long as that took.
const REST_AFTER_CORRECTION: u32 = 30;
/// The same if the reading only confirmed the total, as it does for a job that merely takes and frees.
const REST_AFTER_CONFIRMATION: u32 = 1000;

type Accounts = BTreeMap<u32, Account>;

#[derive(Clone, Copy, Debug)]
struct Account {
    stat: Stat,
    now: Resident,
    /// The process's share, and all that it held when that was known.
    settled: (Held, Held),
}

impl Account {
    fn updated(old: Option<&Self>, pid: u32, stat: Stat, files: &mut OpenFiles) -> Option<Self> {
        if let Some(&old) = old.filter(|old| old.stat == stat) {
            return Some(old);
        }
        let now = files.resident(pid)?;
        // A fork may share every page with its parent, so only its growth is known to be new. A process
        // that has run `exec` owns its anonymous pages.
        let own = Held { anonymous: if stat.is_fork { 0 } else { now.held.anonymous }, shared: 0 };
        Some(Self { stat, now, settled: old.map_or((own, now.held), |old| old.settled) })
    }

    /// New anonymous pages are always its own. New shared ones may be in another's share, and wait for PSS.
    fn share(&self) -> Held {
        let ((share, then), now) = (self.settled, self.now.held);
        Held {
            anonymous: (share.anonymous + now.anonymous).saturating_sub(then.anonymous).min(now.anonymous),
            shared: share.shared.min(now.shared),
        }
    }
}

/// The account of the same program in the same process.
fn earlier<'a>(accounts: &'a Accounts, pid: u32, stat: &Stat) -> Option<&'a Account> {
    accounts.get(&pid).filter(|old| (old.stat.born, old.stat.is_fork) == (stat.born, stat.is_fork))
}

fn most(accounts: &Accounts, figure: fn(&Account) -> u64) -> u64 {
    accounts.values().map(figure).max().unwrap_or(0)
}

fn sum(accounts: &Accounts, figure: fn(&Account) -> u64) -> u64 {
    accounts.values().map(figure).sum()
}

/// The shares added up. The whole is never less than what one process holds.
fn held(accounts: &Accounts) -> Held {
    let anonymous = sum(accounts, |it| it.share().anonymous);
    let shared = sum(accounts, |it| it.share().shared);
    Held {
        anonymous: anonymous.max(most(accounts, |it| it.now.held.anonymous)),
        shared: shared.max(most(accounts, |it| it.now.held.shared)),
    }
}

/// The bytes that may have been misjudged between two readings.
fn doubt(before: &Accounts, after: &Accounts) -> u64 {
    let has_forks = after.values().any(|account| account.stat.is_fork);
    let moved = after.iter().map(|(&pid, Account { stat, now, .. })| match earlier(before, pid, stat) {
        Some(old) => {
            // A fault that adds no page may have copied a shared one, and a freed page may live on in a fork.
            let faulted = procfs::page_bytes(stat.faults.saturating_sub(old.stat.faults));
            let copied = faulted.saturating_sub(now.all().saturating_sub(old.now.all()));
            let freed = old.now.held.anonymous.saturating_sub(now.held.anonymous);
            now.held.shared.abs_diff(old.now.held.shared) + if has_forks { copied + freed } else { 0 }
        }
        None if stat.is_fork => {
            let inherited = after.get(&stat.parent).map_or(0, |parent| parent.now.held.anonymous);
            procfs::page_bytes(stat.faults) + now.held.anonymous.abs_diff(inherited)
        }
        None => now.held.shared,
    });
    let left = before.iter().filter(|&(&pid, old)| earlier(after, pid, &old.stat).is_none());
    moved.chain(left.map(|(_, old)| old.share().total())).fold(0, u64::saturating_add)
}

/// What the processes have between them.
pub(super) struct Balance {
    /// `None` once they are all gone.
    pub(super) held: Option<Held>,
    /// The most that they held since the reading before, if a high-water mark tells.
    pub(super) highest: Option<u64>,
    /// The pages of files in the process that has most.
    pub(super) mapped_files: u64,
}

#[derive(Debug)]
pub(super) struct Ledger {
    accounts: Accounts,
    files: OpenFiles,
    pub(super) spikes: Spikes,
    /// The bytes that may have been misjudged since the shares were known.
    doubt: u64,
    /// The bytes that came or went while the shares were last read.
    blur: u64,
    pacer: Pacer,
    /// High-water marks from before the first reading are not this run's.
    ignores_history: bool,
    /// What gVisor's sandbox held before the job began.
    sandbox_before: u64,
}

impl Ledger {
    pub(super) fn new(ignores_history: bool) -> Self {
        Self {
            accounts: Accounts::new(),
            files: OpenFiles::default(),
            spikes: Spikes::new(),
            doubt: 0,
            blur: 0,
            pacer: Pacer::new(),
            ignores_history,
            sandbox_before: if ignores_history { 0 } else { procfs::sandbox_held().unwrap_or(0) },
        }
    }

    /// More is spent on a total that may be on either side of `limit`.
    pub(super) fn read(&mut self, members: &Members, limit: u64) -> Balance {
        let before = std::mem::take(&mut self.accounts);
        let update = |(pid, stat)| {
            Some((pid, Account::updated(earlier(&before, pid, &stat), pid, stat, &mut self.files)?))
        };
        self.accounts = members.owners().filter_map(update).collect();
        self.files.retain(|pid| self.accounts.contains_key(pid));
        self.doubt = self.doubt.saturating_add(doubt(&before, &self.accounts));
        if self.accounts.len() <= 1 {
            self.accounts.values_mut().for_each(|it| it.settled = (it.now.held, it.now.held));
            self.doubt = 0;
        } else if self.should_settle(limit) {
            let start = Instant::now();
            let rest =
                if self.settle() == Some(false) { REST_AFTER_CONFIRMATION } else { REST_AFTER_CORRECTION };
            self.pacer.book(start, rest);
        }

        let mut held = held(&self.accounts);
        let mut highest = self.highest_since(&before, held.total());
        // gVisor counts a shared page in every process. They hold no more than its sandbox has gained.
        if self.accounts.len() > 1
            && let Some(in_sandbox) = procfs::sandbox_held()
        {
            let gained = in_sandbox.saturating_sub(self.sandbox_before);
            let at_most = gained.max(most(&self.accounts, |it| it.now.held.total()));
            held.shared = held.shared.min(
                most(&self.accounts, |it| it.now.held.shared).max(at_most.saturating_sub(held.anonymous)),
            );
            held.anonymous = held.anonymous.min(at_most.saturating_sub(held.shared));
            highest = None;
        }
        Balance {
            held: (!self.accounts.is_empty()).then_some(held),
            highest,
            mapped_files: most(&self.accounts, |it| it.now.files),
        }
    }

    fn should_settle(&self, limit: u64) -> bool {
        let total = held(&self.accounts).total();
        let at_most = total.saturating_add(self.doubt).min(sum(&self.accounts, |it| it.now.held.total()));
        self.doubt > total / TOLERANCE && self.pacer.allows((total..at_most).contains(&limit))
    }

    /// A mark that rose shows a spike. The others are taken at the lower of their two levels, because
    /// memory that passed from one process to the next was never held by both.
    fn highest_since(&mut self, before: &Accounts, total: u64) -> Option<u64> {
        let total_before = held(before).total();
        let spike = |(&pid, account): (&u32, &Account)| {
            let old = earlier(before, pid, &account.stat);
            let gone_again =
                self.spikes.gone_again(old.map(|old| (old.stat, old.now)), (account.stat, account.now))?;
            let share = account.share().total();
            let others = total
                .saturating_sub(share)
                .min(total_before.saturating_sub(old.map_or(0, |old| old.share().total())));
            Some((others + share).max(account.now.held.total()) + gone_again)
        };
        let highest = self.accounts.iter().filter_map(spike).max();
        let departed = before.iter().filter(|(pid, _)| !self.accounts.contains_key(pid));
        self.spikes.end_reading(departed.map(|(_, old)| old.stat.faults).sum());
        if std::mem::take(&mut self.ignores_history) { None } else { highest }
    }

    /// Reads every share, and returns whether that corrected the total. `None` if the pass was spoiled: a
    /// process that exits or execs meanwhile hands its pages to those read after it, which counts them twice.
    fn settle(&mut self) -> Option<bool> {
        let mut guessed = self.accounts.clone();
        let mut known = self.accounts.clone();
        let mut blur = 0;
        let mut left_out = 0;
        for ((&pid, guess), account) in guessed.iter_mut().zip(known.values_mut()) {
            let before = procfs::resident(pid)?;
            let share = procfs::proportional(pid);
            // Read second: what it gains meanwhile may be in its share already, and must not be added again.
            let now = procfs::resident(pid)?;
            blur += now.held.total().abs_diff(before.held.total());
            // Another user's process keeps its PSS to itself, and counts with all that it holds.
            let mut share = share.unwrap_or(now.held);
            // What it has mapped during this pass may be in the share of one that was read before it.
            let gained = now.held.shared.saturating_sub(account.now.held.shared).min(share.shared);
            (share.shared, left_out) = (share.shared - gained, left_out + gained);
            (guess.now, account.now, account.settled) = (now, now, (share, now.held));
        }
        let has_stayed = |(&pid, account): (&u32, &Account)| {
            procfs::stat(pid).is_some_and(|stat| stat.is_fork == account.stat.is_fork && stat.resident > 0)
        };
        known.iter().all(has_stayed).then(|| {
            (self.accounts, self.doubt) = (known, left_out);
            // A difference that the blur of this reading and the last can explain is no correction.
            let explained = blur + std::mem::replace(&mut self.blur, blur);
            let total = held(&self.accounts).total();
            held(&guessed).total().abs_diff(total) > total / TOLERANCE + explained
        })
    }
}
