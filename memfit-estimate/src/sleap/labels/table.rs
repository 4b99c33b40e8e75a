//! The columns of a labels file's tables, in each of the three layouts that sleap-io's `io/slp.py` reads.

use hdf5_reader::error::{Error, Result};
use hdf5_reader::{ByteOrder, Dataset, Datatype, Hdf5File};

/// Deflate shrinks nothing by more than this, so a table that claims more of its file is damaged.
const MOST_COMPRESSION: u64 = 1032;

/// The named columns of a table of integers. They are empty if the file has no such table.
pub(super) fn columns<const N: usize>(
    file: &Hdf5File,
    table: &str,
    names: [&str; N],
) -> Result<[Vec<i64>; N]> {
    let mut columns = [const { Vec::new() }; N];
    if let Ok(dataset) = file.dataset(table) {
        let bytes = read(file, &dataset)?;
        for (column, name) in columns.iter_mut().zip(names) {
            *column = match place(&dataset, name)? {
                Some(place) => place.read(&bytes)?,
                // An older version of the format lacks this column, and zero is its default.
                None => vec![0; dataset.shape().first().map_or(0, |&rows| rows as usize).min(bytes.len())],
            };
        }
    } else if file.group(table).is_ok() {
        // Boxes and centroids have a dataset for each column.
        for (column, name) in columns.iter_mut().zip(names) {
            let dataset = file.dataset(&format!("{table}/{name}"))?;
            let place = Place { row_size: dataset.raw_element_size()?, offset: 0, dtype: dataset.dtype() };
            *column = place.read(&read(file, &dataset)?)?;
        }
    }
    Ok(columns)
}

fn read(file: &Hdf5File, dataset: &Dataset) -> Result<Vec<u8>> {
    match dataset.raw_byte_len()? as u64 {
        0 => Ok(Vec::new()),
        length if length / MOST_COMPRESSION > file.superblock().eof_address => {
            Err(Error::InvalidData(format!("{} is larger than the file", dataset.name())))
        }
        _ => dataset.read_raw_bytes(),
    }
}

/// Where a column lies in each row.
struct Place<'a> {
    row_size: usize,
    offset: usize,
    dtype: &'a Datatype,
}

fn place<'a>(dataset: &'a Dataset, name: &str) -> Result<Option<Place<'a>>> {
    let size = dataset.raw_element_size()?;
    match (dataset.dtype(), dataset.shape()) {
        (Datatype::Compound { fields, .. }, _) => {
            let field = fields.iter().find(|field| field.name == name);
            Ok(field.map(|field| Place {
                row_size: size,
                offset: field.byte_offset as usize,
                dtype: &field.datatype,
            }))
        }
        // A browser writes a matrix, and names its columns in an attribute.
        (dtype, &[_, width]) => {
            let names = dataset.attribute("field_names")?.read_string()?;
            let names: Vec<String> = serde_json::from_str(&names).unwrap_or_default();
            let row_size = size.saturating_mul(width as usize);
            Ok(names.iter().position(|other| other == name).map(|index| Place {
                row_size,
                offset: index * size,
                dtype,
            }))
        }
        _ => Ok(None),
    }
}

impl Place<'_> {
    fn read(&self, bytes: &[u8]) -> Result<Vec<i64>> {
        let cell = |row: &[u8]| integer(row.get(self.offset..)?, self.dtype);
        let column: Option<Vec<i64>> = bytes.chunks(self.row_size.max(1)).map(cell).collect();
        column.ok_or_else(|| Error::InvalidData("a table's column is not of numbers".to_owned()))
    }
}

fn integer(bytes: &[u8], dtype: &Datatype) -> Option<i64> {
    let unsigned = |size: u8, byte_order: &ByteOrder| {
        let bytes = bytes.get(..usize::from(size)).filter(|bytes| (1..=8).contains(&bytes.len()))?;
        let push = |number: u64, &byte: &u8| number << 8 | u64::from(byte);
        Some(match byte_order {
            ByteOrder::LittleEndian => bytes.iter().rev().fold(0, push),
            ByteOrder::BigEndian => bytes.iter().fold(0, push),
        })
    };
    match dtype {
        Datatype::FixedPoint { size, signed, byte_order } => {
            let number = unsigned(*size, byte_order)? as i64;
            let unused_bits = if *signed { 64 - 8 * size } else { 0 };
            Some(number << unused_bits >> unused_bits)
        }
        Datatype::FloatingPoint { size: 8, byte_order } => {
            Some(f64::from_bits(unsigned(8, byte_order)?) as i64)
        }
        Datatype::FloatingPoint { size: 4, byte_order } => {
            Some(f32::from_bits(unsigned(4, byte_order)? as u32) as i64)
        }
        // h5py stores a boolean as an enumeration.
        Datatype::Enum { base, .. } => integer(bytes, base),
        _ => None,
    }
}
