//! SLEAP's labels file, `.slp`. It is HDF5, of which only the tables are read and never a frame.

mod count;
mod table;

use std::io::{Read, Seek, SeekFrom};
use std::sync::{Arc, Mutex, PoisonError};

use hdf5_reader::{Dataset, Hdf5File, RangeRequestStorage};
use serde_json::Value;

use super::Training;
use super::frames::Frames;
use crate::choice::Head;
use crate::error::Error;

const SIGNATURE: &[u8; 8] = b"\x89HDF\r\n\x1a\n";
/// How SLEAP numbers a skeleton's edges, as against its symmetries.
const BODY_EDGE: u64 = 1;

/// What a labels file says about a training run.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Labels {
    /// The frames on which a user has placed a pose. Those with only predictions do not count.
    pub frames: u64,
    /// The largest height and the largest width of any video. `None` unless every video states its shape.
    pub image: Option<[u64; 2]>,
    /// The most channels of any video, likewise.
    pub channels: Option<u64>,
    /// The first skeleton's nodes. A file of masks or boxes may have none.
    pub keypoints: u64,
    /// Its edges.
    pub edges: u64,
    /// The identities of animals.
    pub tracks: u64,
    all_frames: Frames,
}

impl Labels {
    /// Reads a `.slp` file.
    ///
    /// # Errors
    /// If it is not HDF5, is cut short or damaged, or is not SLEAP's.
    pub fn read(mut reader: impl Read + Seek + Send + 'static) -> Result<Self, Error> {
        let mut start = Vec::new();
        (&mut reader).take(8).read_to_end(&mut start).map_err(Error::Read)?;
        if start != SIGNATURE {
            let is_pointer = start.starts_with(b"version ");
            let problem = if is_pointer {
                "it is a Git LFS pointer; run git lfs pull"
            } else {
                "it is not HDF5; give the file that SLEAP saved"
            };
            return Err(Error::NotLabels(problem.to_owned()));
        }
        let length = reader.seek(SeekFrom::End(0)).map_err(Error::Read)?;
        let reader = Mutex::new(reader);
        let storage = RangeRequestStorage::new(length, move |offset, count| {
            let mut reader = reader.lock().unwrap_or_else(PoisonError::into_inner);
            let mut bytes = vec![0; count];
            reader.seek(SeekFrom::Start(offset))?;
            reader.read_exact(&mut bytes)?;
            Ok(bytes)
        });
        let damaged =
            |error| Error::NotLabels(format!("it is damaged or cut short ({error}); copy it again"));
        let file = Hdf5File::from_storage(Arc::new(storage)).map_err(damaged)?;
        let whole = file.superblock().eof_address;
        if whole > length {
            return Err(Error::NotLabels(format!(
                "it is cut short, at {length} of {whole} bytes; copy it again"
            )));
        }
        let (groups, datasets) = file.root_group().and_then(|root| root.member_names()).map_err(damaged)?;
        if !groups.iter().any(|name| name == "metadata") || !datasets.iter().any(|name| name == "frames") {
            return Err(Error::NotLabels(
                "it is HDF5, but has no skeleton or frames; an analysis file will not do".into(),
            ));
        }
        read_tables(&file)
            .map_err(damaged)?
            .ok_or_else(|| Error::NotLabels("it has no skeleton; add one in SLEAP".into()))
    }
}

fn read_tables(file: &Hdf5File) -> hdf5_reader::error::Result<Option<Labels>> {
    let json = |text: &str| serde_json::from_str::<Value>(text).unwrap_or_default();
    let metadata = json(&file.group("metadata")?.attribute("json")?.read_string()?);
    let skeleton = &metadata["skeletons"][0];
    let graph = skeleton.get("nx_graph").unwrap_or(skeleton);
    let frames = count::count(file)?;
    let has_other_labels = frames.masks + frames.boxes + frames.poses_or_centroids > 0;
    let Some(keypoints) = graph["nodes"].as_array().map(Vec::len).or(has_other_labels.then_some(0)) else {
        return Ok(None);
    };

    let rows = |dataset: &Dataset| dataset.shape().first().copied().unwrap_or(0);
    let videos = file.dataset("videos_json")?;
    let videos = if rows(&videos) == 0 { Vec::new() } else { videos.read_strings()? };
    let shapes: Option<Vec<[u64; 3]>> =
        videos.iter().map(|video| shape(file, &json(video)["backend"])).collect();
    let most = |place: usize| shapes.as_ref()?.iter().map(|shape| shape[place]).max();
    Ok(Some(Labels {
        frames: frames.poses,
        image: most(0).zip(most(1)).map(Into::into),
        channels: most(2),
        keypoints: keypoints as u64,
        edges: body_edges(graph["links"].as_array().map_or(&[], Vec::as_slice)),
        tracks: file.dataset("tracks_json").map_or(0, |tracks| rows(&tracks)),
        all_frames: frames,
    }))
}

/// A video's height, width and channels: from its entry in newer files, or from its embedded frames.
fn shape(file: &Hdf5File, backend: &Value) -> Option<[u64; 3]> {
    if let Ok([_, height, width, channels]) = serde_json::from_value::<[u64; 4]>(backend["shape"].clone()) {
        return Some([height, width, channels]);
    }
    let frames = file.dataset(backend["dataset"].as_str()?).ok()?;
    if let [_, height, width, channels] = *frames.shape() {
        return Some([height, width, channels]);
    }
    let number =
        |name| frames.attribute(name).and_then(|value| value.read_as_f64()).ok().map(|value| value as u64);
    Some([number("height")?, number("width")?, number("channels")?])
}

/// A link's type is spelt out the first time that it occurs, and after that is the place of that time.
fn body_edges(links: &[Value]) -> u64 {
    let mut seen = Vec::new();
    let mut kind = |link: &Value| match link["type"]["py/reduce"][1]["py/tuple"][0].as_u64() {
        Some(kind) => Some(*seen.push_mut(kind)),
        None => link["type"]["py/id"]
            .as_u64()
            .and_then(|id| seen.get((id as usize).wrapping_sub(1)).copied().or(Some(id))),
    };
    links.iter().filter(|link| kind(link).is_none_or(|kind| kind == BODY_EDGE)).count() as u64
}

impl Training {
    /// Fills in from a labels file what is not yet set.
    #[must_use]
    pub fn with_labels(self, labels: &Labels) -> Self {
        let some = |count: u64| (count > 0).then_some(count);
        // A skeleton's edges are no use with another number of keypoints.
        let has_same_skeleton = self.keypoints.is_none_or(|own| own == labels.keypoints);
        let labelled_edges = if has_same_skeleton { some(labels.edges) } else { None };
        Self {
            image: self.image.or(labels.image),
            channels: self.channels.or(labels.channels),
            edges: self.edges.or(labelled_edges),
            keypoints: self.keypoints.or(some(labels.keypoints)),
            // A box's classes are its categories, which tracks say nothing of.
            classes: self
                .classes
                .or(some(labels.tracks).filter(|_| !self.head.is_some_and(Head::is_detection))),
            frames: self.frames.or(Some(labels.all_frames.trained_on(self.head, self.options.extra_frames))),
            labelled: self.labelled.or(self.frames.is_none().then_some(labels.all_frames)),
            ..self
        }
    }
}
