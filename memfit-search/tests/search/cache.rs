//! The cache on disk.

use std::fs;

use memfit_search::{Cache, CacheFile, Entry, Error, Key};
use tempfile::TempDir;

const VERSION_1: &str = include_str!("batches-1.json");

fn file_with(text: &str) -> (TempDir, CacheFile) {
    let folder = TempDir::new().unwrap();
    let file = CacheFile::new(folder.path().join("batches.json"));
    fs::write(file.path(), text).unwrap();
    (folder, file)
}

#[test]
fn version_1_opens_whole() {
    let (_folder, mut file) = file_with(VERSION_1);
    let (key, entry) = file.load().unwrap().entries().remove(0);
    assert_eq!((key.device.as_deref(), entry.batch, entry.too_large), (Some("NVIDIA L4"), 44, Some(45)));
    file.update(|_| {}).unwrap();
    assert_eq!(fs::read_to_string(file.path()).unwrap(), VERSION_1.trim_end());
}

#[test]
fn parallel_writers_lose_nothing() {
    let folder = TempDir::new().unwrap();
    let file = || CacheFile::new(folder.path().join("new/batches.json"));
    std::thread::scope(|scope| {
        for writer in 1..=16 {
            scope.spawn(move || {
                file().update(|cache| cache.set(Key::new(writer.to_string()), Entry::new(writer))).unwrap()
            });
        }
    });
    assert_eq!(file().load().unwrap().entries().len(), 16);
}

#[test]
fn what_a_killed_writer_left_does_no_harm() {
    let (folder, mut file) = file_with(VERSION_1);
    fs::write(folder.path().join("batches.json.new"), &VERSION_1[..40]).unwrap();
    file.update(|cache| cache.set(Key::new("other"), Entry::new(2))).unwrap();
    assert_eq!((file.load().unwrap().entries().len(), file.take_set_aside()), (2, None));
}

#[test]
fn each_damaged_file_is_set_aside_whole() {
    let (_folder, mut file) = file_with("");
    let set_aside = ["{\"memfit", "[]"].map(|text| {
        fs::write(file.path(), text).unwrap();
        assert!(file.load().unwrap().is_empty());
        file.take_set_aside().unwrap()
    });
    assert_eq!(set_aside.map(|path| fs::read_to_string(path).unwrap()), ["{\"memfit", "[]"]);
}

#[test]
fn a_later_version_is_left_alone() {
    let later = r#"{"memfit_cache": 2, "rows": []}"#;
    let (_folder, mut file) = file_with(later);
    assert!(matches!(file.update(|_| {}), Err(Error::LaterCache { version: 2, .. })));
    assert_eq!(fs::read_to_string(file.path()).unwrap(), later);
}

#[test]
fn a_smaller_batch_replaces_a_larger_one_only_after_a_failure() {
    let cache = Cache::new();
    let remember = |batch, too_large| {
        let mut entry = Entry::new(batch);
        entry.too_large = too_large;
        cache.remember(Key::new("job"), entry);
        cache.get(&Key::new("job")).unwrap().batch
    };
    assert_eq!(remember(64, None), 64);
    assert_eq!(remember(16, None), 64);
    assert_eq!(remember(128, None), 128);
    assert_eq!(remember(16, Some(32)), 16);
}
