//! sleap-nn's heads: what a config says of them, and the outputs that each has. After its `config/model_config.py`.

use super::Training;
use super::embedding::Embedding;
use super::fields::small;
use super::outputs::{Output, Ssd};
use crate::choice::Head;
use crate::error::Error;
use crate::gap::{Gap, config_field};
use crate::model::{Config, When};

/// Each head's name in a config, and the section whose `output_stride` is the run's.
pub(super) const HEADS: [(&str, Head, &str); 12] = [
    ("single_instance", Head::SingleInstance, "confmaps"),
    ("centroid", Head::Centroid, "confmaps"),
    ("centered_instance", Head::CenteredInstance, "confmaps"),
    ("bottomup", Head::BottomUp, "confmaps"),
    ("multi_class_bottomup", Head::MultiClassBottomUp, "confmaps"),
    ("multi_class_topdown", Head::MultiClassTopDown, "confmaps"),
    ("bottomup_segmentation", Head::BottomUpSegmentation, "segmentation"),
    ("centered_instance_segmentation", Head::CenteredInstanceSegmentation, "segmentation"),
    ("semantic_segmentation", Head::SemanticSegmentation, "segmentation"),
    ("bbox_centernet", Head::BboxCenterNet, "center"),
    ("bbox_ssd", Head::BboxSsd, "ssd"),
    ("embedding", Head::Embedding, "embedding"),
];

pub(super) fn config_name(head: Head) -> &'static str {
    HEADS.iter().find(|&&(_, known, _)| known == head).map_or("", |&(name, ..)| name)
}

/// Whether it reads a crop around one animal, and not the whole frame.
pub(super) fn crops(head: Head) -> bool {
    matches!(
        head,
        Head::CenteredInstance
            | Head::MultiClassTopDown
            | Head::CenteredInstanceSegmentation
            | Head::Embedding
    )
}

pub(super) fn default_stride(head: Head) -> u64 {
    match head {
        Head::BboxSsd => 8,
        Head::BboxCenterNet => 4,
        _ if head.is_segmentation() => 2,
        _ => 1,
    }
}

/// What only a config can say of a head.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) struct HeadOptions {
    /// The strides of a head's second and third layers, where they are not its first's.
    pub(super) other_strides: [Option<u64>; 2],
    class_layers: u64,
    class_units: u64,
    ssd: Ssd,
    pub(super) embedding: Embedding,
}

impl Default for HeadOptions {
    fn default() -> Self {
        Self {
            other_strides: [None; 2],
            class_layers: 1,
            class_units: 64,
            ssd: Ssd::default(),
            embedding: Embedding::default(),
        }
    }
}

impl Training {
    /// Reads the section of `head_configs` that has this `name`.
    pub(super) fn read_head(&mut self, name: &str, config: &Config) -> Result<(), Error> {
        let Some(&(_, head, first)) = HEADS.iter().find(|(known, ..)| *known == name) else { return Ok(()) };
        let first = config.part(first)?;
        let stride_of = |layer| -> Result<_, Error> {
            Ok(Some(config.part(layer)?.optional_size("output_stride")?.unwrap_or(default_stride(head))))
        };
        self.head = Some(head);
        self.output_stride = first.optional_size("output_stride")?;
        self.keypoints = first.length("part_names");
        let options = &mut self.options.head;
        match head {
            Head::Centroid => {
                first.more_if_true("use_sigmoid_activation", When::Always)?;
                if first.number("focal_loss_alpha")? > Some(0.0) {
                    first.not_modelled(Gap::more(config_field("focal_loss_alpha")), When::Training);
                }
            }
            Head::BottomUp => {
                self.edges = config.part("pafs")?.length("edges");
                options.other_strides[0] = stride_of("pafs")?;
            }
            Head::MultiClassBottomUp => {
                self.classes = config.part("class_maps")?.length("classes");
                options.other_strides[0] = stride_of("class_maps")?;
            }
            Head::MultiClassTopDown => {
                let vectors = config.part("class_vectors")?;
                vectors.require("global_pool")?;
                self.classes = vectors.length("classes");
                options.other_strides[0] = stride_of("class_vectors")?;
                options.class_layers = small(&vectors, "num_fc_layers", options.class_layers)?;
                options.class_units = vectors.optional_size("num_fc_units")?.unwrap_or(options.class_units);
            }
            Head::BottomUpSegmentation => {
                options.other_strides = [stride_of("center")?, stride_of("offsets")?]
            }
            Head::BboxCenterNet => {
                self.classes = first.length("categories");
                if [stride_of("size")?, stride_of("offset")?] != [stride_of("center")?; 2] {
                    let problem =
                        "differs between center, size and offset; give all three the same".to_owned();
                    return Err(Error::Config { field: "output_stride", problem });
                }
            }
            Head::BboxSsd => {
                self.classes = first.length("categories");
                options.ssd = Ssd::read(&first)?;
            }
            Head::Embedding => {
                options.embedding = Embedding::read(&first)?;
                // Its stride has a default of 32, and does nothing but raise the backbone's.
                options.other_strides[0] = self.output_stride.take().or(Some(32));
            }
            _ => {}
        }
        Ok(())
    }

    /// Every stride that a layer of the head states, in a run whose `output_stride` is set.
    pub(super) fn head_strides(&self, head: Head) -> impl Iterator<Item = u64> {
        self.outputs(head).into_iter().flat_map(Output::strides).chain(self.options.head.other_strides[0])
    }

    /// The outputs of a run that is [resolved](Self::resolved), in the order of sleap-nn's `get_head`.
    pub(super) fn outputs(&self, head: Head) -> Vec<Output> {
        let [keypoints, edges, classes, stride] =
            [self.keypoints, self.edges, self.classes, self.output_stride].map(|count| count.unwrap_or(1));
        let options = self.options.head;
        let [second, third] = options.other_strides.map(|other| other.unwrap_or(stride));
        let maps = |channels, stride| Output::Maps { channels, stride, has_sigmoid: false };
        match head {
            Head::Centroid | Head::CenteredInstanceSegmentation | Head::SemanticSegmentation => {
                vec![maps(1, stride)]
            }
            Head::BottomUp => vec![maps(keypoints, stride), maps(edges.saturating_mul(2), second)],
            Head::MultiClassBottomUp => {
                vec![
                    maps(keypoints, stride),
                    Output::Maps { channels: classes, stride: second, has_sigmoid: true },
                ]
            }
            Head::MultiClassTopDown => {
                let (layers, units) = (options.class_layers, options.class_units);
                vec![maps(keypoints, stride), Output::Classes { classes, layers, units, stride: second }]
            }
            // The foreground, the animals' centers, and each pixel's offset from its center.
            Head::BottomUpSegmentation => vec![maps(1, stride), maps(1, second), maps(2, third)],
            // Each category's centers, a box's size, and its center's offset within a cell.
            Head::BboxCenterNet => vec![maps(classes, stride), maps(2, stride), maps(2, stride)],
            Head::BboxSsd => vec![Output::Anchors { classes, stride, ssd: options.ssd }],
            Head::Embedding => vec![Output::Embedding(match &self.pretrained {
                Some(pretrained) => options.embedding.over_pretrained(pretrained.freeze),
                None => options.embedding,
            })],
            _ => vec![maps(keypoints, stride)],
        }
    }
}
