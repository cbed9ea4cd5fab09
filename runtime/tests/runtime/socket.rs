use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::os::unix::net::{UnixListener, UnixStream};
use std::path::Path;

use runtime::PrivateListener;
use tempfile::TempDir;

fn refusal(path: &Path) -> String {
    PrivateListener::bind(path).unwrap_err().to_string()
}

#[test]
fn the_socket_and_a_new_directory_are_the_users_alone() {
    let directory = TempDir::new().unwrap();
    let path = directory.path().join("new/a.sock");
    let _listener = PrivateListener::bind(&path).unwrap();
    let mode = |path: &Path| path.metadata().unwrap().permissions().mode() & 0o777;
    assert_eq!((mode(&path), mode(path.parent().unwrap())), (0o600, 0o700));
}

#[test]
fn only_a_dead_socket_is_replaced() {
    let directory = TempDir::new().unwrap();
    let [socket, file, link] = ["socket", "file", "link"].map(|name| directory.path().join(name));
    fs::write(&file, "precious").unwrap();
    std::os::unix::fs::symlink(&file, &link).unwrap();
    assert!(refusal(&file).contains("not a socket"));
    assert!(refusal(&link).contains("not a socket"));
    assert_eq!(fs::read_to_string(&link).unwrap(), "precious");

    let other = UnixListener::bind(&socket).unwrap();
    assert!(refusal(&socket).contains("another program is listening"));
    drop(other);
    let ours = PrivateListener::bind(&socket).unwrap();
    let _client = UnixStream::connect(&socket).unwrap();
    assert!(ours.accept().unwrap().is_some());
}

#[test]
fn a_path_has_at_most_107_bytes() {
    let directory = TempDir::new().unwrap();
    let of_len = |len: usize| {
        directory.path().join("x".repeat(len - directory.path().as_os_str().len() - 1))
    };
    PrivateListener::bind(&of_len(107)).unwrap();
    assert!(refusal(&of_len(108)).contains("shorter directory"));
}
