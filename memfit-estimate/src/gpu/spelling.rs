//! Takes apart a card's name as people, `nvidia-smi` and Slurm write it.

/// Words that say nothing of which card it is. Where one begins another, the longer comes first.
const FILLER: &[&str] = &[
    "nvidia",
    "geforce",
    "tesla",
    "jetson",
    "amd",
    "instinct",
    "radeon",
    "gres",
    "gpu",
    "generation",
    "blackwell",
    "server",
    "workstation",
    "edition",
    "with",
    "design",
    "sxm2",
    "sxm3",
    "sxm4",
    "sxm5",
    "sxm6",
    "sxm",
    "hbm2e",
    "hbm2",
    "hbm3e",
    "hbm3",
];

/// Product lines. They are filler beside a number, but not in Titan RTX.
const LINES: &[&str] = &["rtx", "gtx", "rx"];

const LAPTOP: &[&str] = &["laptop", "mobile", "notebook", "maxq"];

/// What tells one card from another, whatever the order of the words.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) struct Spelling {
    /// The rest of the name with no separators, such as `4060ti16gb`.
    pub(super) model: String,
    pub(super) laptop: bool,
    pub(super) pcie: bool,
    /// A MIG profile, such as `1g.10gb`.
    pub(super) profile: Option<String>,
}

impl Spelling {
    pub(super) fn of(name: &str) -> Self {
        // Kubernetes puts the maker's domain before a resource's name.
        let name = name.to_lowercase().replace("nvidia.com/", "");
        let mut words: Vec<&str> = name
            .split([' ', '-', '_', '.', ':', '/', '+', '(', ')'])
            .filter(|word| !word.is_empty())
            .collect();
        let profile = take_profile(&mut words);
        // Whole words go first, or sxm-40gb would lose its 4.
        words.retain(|word| !FILLER.contains(word));

        let mut model = words.concat();
        remove(&mut model, FILLER);
        if model.contains(|c: char| c.is_ascii_digit()) {
            remove(&mut model, LINES);
        }
        let laptop = remove(&mut model, LAPTOP);
        let pcie = remove(&mut model, &["pcie"]);
        Self { model: without_apple_chip(&model).unwrap_or(model), laptop, pcie, profile }
    }
}

/// Removes these words from `text`, and says whether there were any.
fn remove(text: &mut String, words: &[&str]) -> bool {
    let length = text.len();
    for word in words {
        if text.contains(word) {
            *text = text.replace(word, "");
        }
    }
    text.len() < length
}

/// Takes out the words of a profile such as `1g.10gb` or `1g10gb+me`.
fn take_profile(words: &mut Vec<&str>) -> Option<String> {
    let parse = |text: &str| {
        let (width, memory) = text.strip_suffix("gb")?.split_once('g')?;
        (number(width, 1).is_some() && number(memory, 3).is_some()).then(|| format!("{width}g.{memory}gb"))
    };
    let mut spans = (0..words.len()).flat_map(|at| [at..at + 1, at..at + 2]);
    let (profile, span) = spans.find_map(|span| Some((parse(&words.get(span.clone())?.concat())?, span)))?;
    words.drain(span);
    // Media engines leave a slice's memory as it is. With no profile, "mig" stays, so that the name is not
    // taken for the whole card.
    words.retain(|&word| word != "me" && word != "mig");
    Some(profile)
}

/// `m3max48gb` as `apple48gb`: what a Mac's GPU may use depends on its RAM, not on its chip.
fn without_apple_chip(model: &str) -> Option<String> {
    let chip = model.strip_prefix("apple").unwrap_or(model);
    let rest = chip.strip_prefix('m')?.strip_prefix(['1', '2', '3', '4', '5'])?;
    let memory = ["pro", "max", "ultra"].iter().find_map(|tier| rest.strip_prefix(tier)).unwrap_or(rest);
    Some(format!("apple{memory}"))
}

/// Splits the count off `a100:2`, `gres/gpu:a100=2`, `2xa100` or `a100 x2`. With none, it is 1.
pub(super) fn split_count(text: &str) -> (&str, u64) {
    const TIMES: [char; 4] = ['x', 'X', '×', '*'];
    // sinfo adds the cards' sockets, as in gpu:a100:4(S:0-1).
    let text = text.split_once("(S:").map_or(text, |(gres, _)| gres).trim();

    let slurm = text.rsplit_once([':', '=']).and_then(|(name, count)| Some((name, number(count, 3)?)));
    let leading = || text.split_once(TIMES).and_then(|(count, name)| Some((name, number(count, 2)?)));
    // The x of "Titan X 12" is no sign of multiplication.
    let has_number = |(name, _): &(&str, &str)| name.contains(|c: char| c.is_ascii_digit());
    let trailing = || {
        text.rsplit_once(TIMES).filter(has_number).and_then(|(name, count)| Some((name, number(count, 2)?)))
    };
    slurm.or_else(leading).or_else(trailing).unwrap_or((text, 1))
}

/// Splits the MiB off a line of `nvidia-smi --query-gpu=name,memory.total --format=csv`.
pub(super) fn split_total(text: &str) -> Option<(&str, u64)> {
    let (name, total) = text.rsplit_once(',')?;
    Some((name, number(total.trim().strip_suffix("MiB").unwrap_or(total), 7)?))
}

/// A whole number that is too short to be a model's, such as 4090.
fn number(text: &str, most_digits: usize) -> Option<u64> {
    let digits = text.trim();
    if digits.len() <= most_digits { digits.parse().ok() } else { None }
}
