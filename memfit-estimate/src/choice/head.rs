//! The heads that a model can have, and what each is trained towards.

use super::choice;

choice! {
    /// What sits on top of the model, and with it the loss.
    Head, "head" {
        /// Predicts the next token.
        CausalLm = "causal-lm",
        /// Predicts masked tokens, with logits for every token.
        MaskedLm = "masked-lm",
        /// Predicts a target sequence that is as long as the source.
        Seq2SeqLm = "seq2seq-lm",
        /// One class for each sequence.
        TextClassification = "text-classification" | "sequence-classification",
        /// The start and end of an answer.
        QuestionAnswering = "question-answering",
        /// One class for each image.
        ImageClassification = "image-classification",
        /// Predicts the next token, after images that a tower has encoded.
        ImageTextToText = "image-text-to-text",
        /// One class for each token. This and the next seven are only recorded.
        TokenClassification = "token-classification",
        /// Boxes around the objects in an image.
        ObjectDetection = "object-detection",
        /// Predicts the text of some speech, as Whisper does.
        SpeechToText = "speech-to-text" | "speech-seq2seq",
        /// A letter for each moment of some speech, as wav2vec 2.0 gives them.
        Ctc = "ctc",
        /// One class for each clip of sound.
        AudioClassification = "audio-classification",
        /// Matches images with their captions, as CLIP does.
        Contrastive = "contrastive" | "zero-shot-image-classification",
        /// One class for each pixel.
        ImageSegmentation = "image-segmentation",
        /// A diffusers pipeline, which makes images from text.
        Diffusion = "diffusion",
        /// The hidden states themselves, as an embedding model gives them.
        None = "none",
        /// The output of a [`regressor`](crate::vision::regressor).
        Maps = "maps",
        /// SLEAP's confidence maps for one animal.
        SingleInstance = "single-instance",
        /// SLEAP's map of where the animals are.
        Centroid = "centroid",
        /// SLEAP's confidence maps in a crop around one animal.
        CenteredInstance = "centered-instance" | "top-down",
        /// SLEAP's confidence maps with part affinity fields.
        BottomUp = "bottom-up",
        /// SLEAP's confidence maps with a map for each identity.
        MultiClassBottomUp = "multi-class-bottom-up",
        /// SLEAP's confidence maps in a crop, with the animal's identity.
        MultiClassTopDown = "multi-class-top-down",
        /// SLEAP's masks of all animals: the foreground, their centers, and each pixel's offset from its center.
        BottomUpSegmentation = "bottom-up-segmentation",
        /// SLEAP's mask in a crop around one animal.
        CenteredInstanceSegmentation = "centered-instance-segmentation",
        /// SLEAP's one mask of the foreground.
        SemanticSegmentation = "semantic-segmentation",
        /// SLEAP's boxes, from a map of their centers.
        BboxCenterNet = "bbox-centernet",
        /// SLEAP's boxes, from anchors at several strides.
        BboxSsd = "bbox-ssd",
        /// SLEAP's vector for each crop, which tells animals apart.
        Embedding = "embedding",
    }
}

/// What a head is trained towards. It decides the head's layers, the targets and the loss.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Objective {
    NextToken,
    /// A word of the vocabulary for each token.
    EachToken,
    Class,
    /// The first and the last token of an answer.
    Span,
    /// There is no head, and the loss starts from the hidden states.
    Embedding,
    /// Tensors of the outputs' own shapes, unless the network has its own batch and loss.
    Maps,
}

impl Head {
    pub(crate) fn objective(self) -> Objective {
        match self {
            Self::CausalLm | Self::ImageTextToText => Objective::NextToken,
            Self::MaskedLm | Self::Seq2SeqLm | Self::SpeechToText | Self::Ctc => Objective::EachToken,
            Self::TextClassification
            | Self::ImageClassification
            | Self::TokenClassification
            | Self::ObjectDetection
            | Self::AudioClassification
            | Self::ImageSegmentation => Objective::Class,
            Self::QuestionAnswering => Objective::Span,
            Self::None | Self::Contrastive | Self::Diffusion => Objective::Embedding,
            Self::Maps
            | Self::SingleInstance
            | Self::Centroid
            | Self::CenteredInstance
            | Self::BottomUp
            | Self::MultiClassBottomUp
            | Self::MultiClassTopDown
            | Self::BottomUpSegmentation
            | Self::CenteredInstanceSegmentation
            | Self::SemanticSegmentation
            | Self::BboxCenterNet
            | Self::BboxSsd
            | Self::Embedding => Objective::Maps,
        }
    }

    /// Whether `generate` can run a model with this head.
    pub(crate) fn generates(self) -> bool {
        self.predicts_next_token() || matches!(self, Self::Seq2SeqLm | Self::SpeechToText)
    }

    /// Whether it is that of a causal language model, with a tower or without.
    pub(crate) fn predicts_next_token(self) -> bool {
        self.objective() == Objective::NextToken
    }

    pub(crate) fn is_sleap(self) -> bool {
        self.is_pose() || self.is_segmentation() || self.is_detection() || self == Self::Embedding
    }

    /// Whether it is trained on a skeleton's keypoints.
    pub(crate) fn is_pose(self) -> bool {
        matches!(
            self,
            Self::SingleInstance
                | Self::Centroid
                | Self::CenteredInstance
                | Self::BottomUp
                | Self::MultiClassBottomUp
                | Self::MultiClassTopDown
        )
    }

    pub(crate) fn is_segmentation(self) -> bool {
        matches!(
            self,
            Self::BottomUpSegmentation | Self::CenteredInstanceSegmentation | Self::SemanticSegmentation
        )
    }

    pub(crate) fn is_detection(self) -> bool {
        matches!(self, Self::BboxCenterNet | Self::BboxSsd)
    }
}
