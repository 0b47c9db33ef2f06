//! The simulation covers the guarantees.

use std::path::Path;

#[test]
fn delivery_and_the_backlog_name_no_protocol() {
    let words = ["mqtt", "broker", "qos", "packet", "puback", "pubrec", "pubrel", "pubcomp", "retained", "http"];
    let mut files = 0;
    for folder in ["src/delivery", "src/backlog"] {
        for file in std::fs::read_dir(Path::new(env!("CARGO_MANIFEST_DIR")).join(folder)).unwrap() {
            let path = file.unwrap().path();
            if path.ends_with("delivery/tests.rs") {
                continue;
            }
            // `Vec::retain` and `is_republished` are other words.
            let text = std::fs::read_to_string(&path).unwrap().to_lowercase();
            let text = text.replace(".retain(", "").replace("republished", "");
            for word in words.into_iter().chain(["retain", "publish", "topic filter"]) {
                assert!(!text.contains(word), "{} names `{word}`", path.display());
            }
            files += 1;
        }
    }
    assert!(files > 20);
}
