//! ggml's types of tensors (`ggml.h` and `ggml-common.h`). A quantized type stores each row in blocks.

use crate::arithmetic::product;

/// Each row reads `name = number in a file, values in a block, bytes of a block`.
macro_rules! types {
    ($($name:ident = $number:literal, $values:literal, $bytes:literal;)+) => {
        #[expect(non_camel_case_types, reason = "these are the names that people know from llama.cpp")]
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        pub(crate) enum GgmlType {
            $($name,)+
        }

        impl GgmlType {
            pub(super) fn from_number(number: u32) -> Option<Self> {
                match number {
                    $($number => Some(Self::$name),)+
                    _ => None,
                }
            }

            pub(super) fn name(self) -> &'static str {
                match self {
                    $(Self::$name => stringify!($name),)+
                }
            }

            /// The values in a block, and its bytes.
            fn block(self) -> [u64; 2] {
                match self {
                    $(Self::$name => [$values, $bytes],)+
                }
            }
        }
    };
}

types! {
    F32 = 0, 1, 4; F16 = 1, 1, 2; BF16 = 30, 1, 2; F64 = 28, 1, 8; F8_E4M3 = 43, 1, 1;
    I8 = 24, 1, 1; I16 = 25, 1, 2; I32 = 26, 1, 4; I64 = 27, 1, 8;
    Q1_0 = 41, 128, 18; Q2_0 = 42, 64, 18; Q4_0 = 2, 32, 18; Q4_1 = 3, 32, 20;
    Q5_0 = 6, 32, 22; Q5_1 = 7, 32, 24; Q8_0 = 8, 32, 34; Q8_1 = 9, 32, 40;
    Q2_K = 10, 256, 84; Q3_K = 11, 256, 110; Q4_K = 12, 256, 144;
    Q5_K = 13, 256, 176; Q6_K = 14, 256, 210; Q8_K = 15, 256, 292;
    IQ1_S = 19, 256, 50; IQ1_M = 29, 256, 56; IQ2_XXS = 16, 256, 66; IQ2_XS = 17, 256, 74; IQ2_S = 22, 256, 82;
    IQ3_XXS = 18, 256, 98; IQ3_S = 21, 256, 110; IQ4_NL = 20, 32, 18; IQ4_XS = 23, 256, 136;
    TQ1_0 = 34, 256, 54; TQ2_0 = 35, 256, 66; MXFP4 = 39, 32, 17; NVFP4 = 40, 64, 36;
}

impl GgmlType {
    pub(crate) fn bytes(self, values: u64) -> u64 {
        let [block_values, block_bytes] = self.block();
        product(&[values.div_ceil(block_values), block_bytes])
    }

    /// Whether a row of so many values is whole blocks.
    pub(crate) fn can_store(self, row: u64) -> bool {
        row.is_multiple_of(self.block()[0])
    }
}
