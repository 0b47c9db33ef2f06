//! Keys and certificates, made by openssl.

use std::os::unix::fs::PermissionsExt;
use std::process::Command;

use crate::support::agent::Ran;

pub struct Certificates(tempfile::TempDir);

pub const NEW_KEY: &str = "-newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes";

impl Certificates {
    /// With a CA named `ca`.
    pub fn new() -> Self {
        let made = Self(tempfile::tempdir().unwrap());
        made.self_sign("ca", "");
        made
    }

    pub fn path(&self, name: &str) -> String {
        self.0.path().join(name).to_str().unwrap().into()
    }

    /// Mosquitto reads what this makes as a user of its own.
    #[track_caller]
    pub fn openssl(&self, words: &str) -> String {
        let out = Ran::of(Command::new("openssl").args(words.split_whitespace()).current_dir(&self.0)).ok();
        for path in self.0.path().read_dir().unwrap().map(|entry| entry.unwrap().path()).chain([self.0.path().into()]) {
            std::fs::set_permissions(path, std::fs::Permissions::from_mode(0o755)).unwrap();
        }
        out
    }

    /// Makes NAME.key and NAME.crt.
    pub fn self_sign(&self, name: &str, options: &str) {
        self.openssl(&format!("req -x509 {NEW_KEY} -subj /CN={name} -keyout {name}.key -out {name}.crt {options}"));
    }

    /// Without an `extension`, OpenSSL before 3.2 makes a certificate of version 1.
    pub fn issue(&self, name: &str, ca: &str, days: u32, extension: &str) {
        let extension = if extension.is_empty() { String::new() } else { format!("-addext {extension}") };
        self.openssl(&format!("req -new {NEW_KEY} -subj /CN=localhost -keyout {name}.key -out csr {extension}"));
        let signer = format!("-CA {ca}.crt -CAkey {ca}.key -CAcreateserial");
        self.openssl(&format!("x509 -req -in csr {signer} -days {days} -copy_extensions copy -out {name}.crt"));
    }
}
