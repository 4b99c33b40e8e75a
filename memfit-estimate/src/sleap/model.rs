//! Puts a training run's network together, for the input that the run gives it.

use super::Training;
use super::backbone::{Encoder, Native};
use super::heads::crops;
use super::network::{Backbone, Spec};
use super::outputs::Output;
use super::pretrained::Use;
use crate::choice::Head;
use crate::error::Error;
use crate::job::Field;
use crate::message::{Message, message};
use crate::model::vision::{convnext, swin};
use crate::model::{Caveat, Description, Images, Model};

impl Training {
    /// The real network, made for the input that it gets after cropping or tiling, scaling and padding.
    ///
    /// # Errors
    /// If the input's size or the [encoder](Self::missing_encoder) is unknown, or a setting is out of range.
    pub fn model(&self) -> Result<Model, Error> {
        self.check()?;
        let all = self.resolved();
        all.check()?;
        let head = all.head.unwrap_or(Head::SingleInstance);
        let channels = all.channels.unwrap_or(1);
        let input = Images { channels, size: all.input(head)?, is_fixed: false };
        let outputs = all.outputs(head);
        let (backbone, of_encoder) = all.network_backbone(head, &outputs)?;
        let spec = Spec::new(if self.options.needs_rgb { 3 } else { channels }, backbone, head, outputs)?;

        let family = self.backbone.split_once('_').map_or(self.backbone.as_str(), |(family, _)| family);
        let caveats = self.caveats.iter().cloned().chain(of_encoder).chain(self.tile_caveat()).collect();
        let description = Description::convolutional(input, head, spec);
        Ok(Model::described(&format!("sleap {family}"), description)?.with_caveats(caveats))
    }

    fn network_backbone(
        &self,
        head: Head,
        outputs: &[Output],
    ) -> Result<(Box<dyn Backbone>, Vec<Caveat>), Error> {
        let options = self.options;
        let (max_stride, rate) = (self.max_stride.unwrap_or(1), self.filters_rate.unwrap_or(1.0));
        let is_frozen = head == Head::Embedding && options.head.embedding.freeze_backbone;
        if let Some(pretrained) = &self.pretrained {
            let finest = outputs.iter().filter_map(|output| output.decoded_stride()).min();
            return pretrained.backbone(Use { finest, max_stride, is_frozen, rate, options });
        }

        let (family, size) = self.backbone.split_once('_').unwrap_or((&self.backbone, ""));
        let sized = |sizes: &[(&str, u64, [u64; 4])]| {
            let found =
                sizes.iter().find(|(name, ..)| *name == size).map(|&(_, width, depths)| (width, depths));
            found.ok_or_else(|| Error::unknown("SLEAP backbone", &self.backbone, Self::backbones()))
        };
        let encoder = match family {
            "unet" => self.unet(head, max_stride)?,
            "convnext" => {
                sized(&convnext::SIZES).map(|(width, depths)| Encoder::ConvNext { width, depths })?
            }
            _ => sized(&swin::SIZES).map(|(width, depths)| Encoder::Swin { width, depths })?,
        };
        Ok((Box::new(Native { encoder, rate, options, is_frozen }), Vec::new()))
    }

    fn unet(&self, head: Head, max_stride: u64) -> Result<Encoder, Error> {
        if head == Head::Embedding && self.options.stem_stride.is_some() {
            let problem = "is set, which sleap-nn refuses with an embedding; set it to null".to_owned();
            return Err(Error::Config { field: "stem_stride", problem });
        }
        let least = 2 * self.options.stem_stride.unwrap_or(1);
        if max_stride < least {
            let problem = format!("is {max_stride}, which leaves the UNet no level; give {least} or more");
            return Err(Error::setting(Field::MaxStride, problem));
        }
        Ok(Encoder::Unet { filters: self.filters.unwrap_or(1), max_stride })
    }

    /// The height and width that the network of a resolved run reads.
    fn input(&self, head: Head) -> Result<[u64; 2], Error> {
        let max_stride = self.max_stride.unwrap_or(1);
        match self.crop {
            // An embedding's crops are not padded either.
            Some(side) if head == Head::Embedding => Ok([side; 2]),
            Some(side) if self.options.is_tiled => Ok([side.next_multiple_of(max_stride); 2]),
            Some(side) => self.network_input([side; 2], max_stride),
            None if crops(head) => {
                Err(missing(Field::Crop, "the size of the square around an animal, such as 192"))
            }
            None => self.network_input(self.frame()?, max_stride),
        }
    }

    /// Whether `input_scale` changes the size that the network reads.
    pub(super) fn is_input_scaled(&self) -> bool {
        !self.options.is_tiled && self.head != Some(Head::Embedding)
    }

    pub(super) fn frame(&self) -> Result<[u64; 2], Error> {
        self.image.ok_or_else(|| {
            missing(
                Field::Image,
                message![
                    "the frames' height and width, such as 1024x1280, or ",
                    Field::Labels,
                    " that state them"
                ],
            )
        })
    }

    pub(super) fn network_input(&self, size: [u64; 2], max_stride: u64) -> Result<[u64; 2], Error> {
        let scaled = size.map(|side| (side as f64 * self.input_scale.unwrap_or(1.0)) as u64);
        if scaled.contains(&0) {
            return Err(Error::setting(
                Field::InputScale,
                "leaves nothing of the image; give a larger scale",
            ));
        }
        Ok(scaled.map(|side| side.next_multiple_of(max_stride)))
    }
}

fn missing(field: Field, what: impl Into<Message>) -> Error {
    Error::setting(
        field,
        message!["is needed, since neither a config nor a labels file gives it: ", what.into()],
    )
}
