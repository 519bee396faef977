//! A key in a file, which is read for each request, so that it can be rotated.

use std::{
    io::Read,
    path::{Path, PathBuf},
};

use http::HeaderValue;

const TENANT: &str = "{tenant}";
const MOST_BYTES: u64 = 16 << 10;

#[derive(Clone)]
pub(crate) struct SecretFile {
    base: PathBuf,
    /// As written. It may hold `{tenant}`.
    path: String,
}

#[derive(Debug, thiserror::Error)]
#[error("the key file {} {why}", path.display())]
pub(crate) struct Unreadable {
    path: PathBuf,
    why: String,
    /// It may be in the middle of being written.
    pub is_empty: bool,
}

impl SecretFile {
    /// A file that is the same for every tenant must be readable now.
    pub fn new(path: &str, base: &Path) -> Result<Self, String> {
        if path.replace(TENANT, "").contains(['{', '}']) {
            return Err(format!("the only placeholder is {TENANT}"));
        }
        let file = Self { base: base.to_owned(), path: path.to_owned() };
        // The path is not quoted, in case the key was pasted in its place.
        match file.is_per_tenant() {
            true => Ok(file),
            false => {
                read(base.join(path)).map(|_| file).map_err(|it| format!("this file {}", it.why))
            }
        }
    }

    pub fn is_per_tenant(&self) -> bool {
        self.path.contains(TENANT)
    }

    pub fn as_written(&self) -> &str {
        &self.path
    }

    /// The key, which is fit for a header.
    pub async fn read(&self, tenant: &str) -> Result<String, Unreadable> {
        let unread = |why| Unreadable { path: self.path.clone().into(), why, is_empty: false };
        // A leading dot also keeps out the `..data` of a Kubernetes secret.
        let leaves = tenant.is_empty() || tenant.starts_with('.') || tenant.contains(['/', '\\']);
        if self.is_per_tenant() && leaves {
            let rule = "may not begin with a dot or hold a slash";
            return Err(unread(format!("is not for the tenant {tenant:?}: its name {rule}")));
        }
        let path = self.base.join(self.path.replace(TENANT, tenant));
        let key = tokio::task::spawn_blocking(move || read(path)).await;
        key.map_err(|error| unread(format!("cannot be read: {error}")))?
    }
}

fn read(path: PathBuf) -> Result<String, Unreadable> {
    let mut bytes = Vec::new();
    let read =
        std::fs::File::open(&path).and_then(|it| it.take(MOST_BYTES + 1).read_to_end(&mut bytes));
    let (text, ..) = encoding_rs::UTF_8.decode(&bytes);
    let key = text.trim();
    let why = match read {
        Err(error) => format!("cannot be read: {error}"),
        Ok(size) if size as u64 > MOST_BYTES => format!("is larger than {MOST_BYTES} bytes"),
        Ok(_) if key.is_empty() => {
            return Err(Unreadable { path, why: "is empty".into(), is_empty: true });
        }
        Ok(_) if key.is_ascii() && HeaderValue::from_str(key).is_ok() => return Ok(key.to_owned()),
        Ok(_) => "must hold the key alone, on one line and in ASCII".to_owned(),
    };
    Err(Unreadable { path, why, is_empty: false })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn a_key_is_read_however_it_was_saved() {
        let folder = tempfile::tempdir().unwrap();
        let utf16 = "\u{feff}sk-1\r\n".encode_utf16().flat_map(u16::to_le_bytes).collect();
        for saved in [b"sk-1".to_vec(), b" sk-1\r\n\n".to_vec(), "\u{feff}sk-1\n".into(), utf16] {
            std::fs::write(folder.path().join("key"), saved).unwrap();
            assert_eq!(
                SecretFile::new("key", folder.path()).unwrap().read("a").await.unwrap(),
                "sk-1"
            );
        }
        for (saved, why) in [("\n", "is empty"), ("# mine\nsk-1", "on one line")] {
            std::fs::write(folder.path().join("key"), saved).unwrap();
            assert!(SecretFile::new("key", folder.path()).err().unwrap().contains(why));
        }
    }

    #[tokio::test]
    async fn a_tenants_name_stays_within_the_folder() {
        let folder = tempfile::tempdir().unwrap();
        std::fs::create_dir_all(folder.path().join("keys/acme")).unwrap();
        for path in ["key", "keys/key", "keys/acme/key"] {
            std::fs::write(folder.path().join(path), path).unwrap();
        }
        let file = SecretFile::new("keys/{tenant}/key", folder.path()).unwrap();
        assert_eq!(file.read("acme").await.unwrap(), "keys/acme/key");
        for tenant in ["..", ".", "", "acme/..", "../keys/acme", "/", "..\\x", "other"] {
            assert!(file.read(tenant).await.is_err(), "{tenant}");
        }
    }
}
