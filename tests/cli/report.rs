//! `hcasim run --report`, and its pages in a browser.

use std::fs;
use std::path::Path;
use std::process::{Command, Output};

use tempfile::TempDir;

const MARKUP: &str = "</pre></title></script><img src=x onerror=alert(1)>";

fn run(folder: &Path, targets: &[&str]) -> Output {
    let mut hcasim = Command::new(env!("CARGO_BIN_EXE_hcasim"));
    hcasim.current_dir(folder).args(["run", "--report", "out"]).args(targets).output().unwrap()
}

/// A scenario that fails with a link down, and has markup in its name, output and topology.
fn report_of_a_failure() -> TempDir {
    let folder = TempDir::new().unwrap();
    let topology = format!(
        "Switch 8 \"S\" # \"{MARKUP}\"\n[1] \"A\"[1]\n[2] \"B\"[1]\n\n\
         Hca 1 \"A\"\n[1] \"S\"[1]\n\nHca 1 \"B\"\n[1] \"S\"[2]\n"
    );
    let script = format!(
        r#"lab(#{{ topology: "two.net" }});
        let a = host(); let b = host(); start();
        let client = a.qp(); connect(client, b.qp(), #{{ retries: 1 }});
        print("{MARKUP}");
        fault("link-down", #{{ node: b }});
        client.post_send(#{{ op: "WRITE", data: "lost" }});
        client.wait_completion();"#
    );
    fs::write(folder.path().join("two.net"), topology).unwrap();
    fs::write(folder.path().join("<b>\".rhai"), script).unwrap();
    let output = run(folder.path(), &["<b>\".rhai"]);
    assert_eq!(output.status.code(), Some(1), "{output:?}");
    folder
}

fn page(folder: &TempDir, name: &str) -> String {
    fs::read_to_string(folder.path().join("out").join(name)).unwrap()
}

#[test]
fn a_page_shows_the_failure_and_keeps_text_as_text() {
    let page = page(&report_of_a_failure(), "index.html");
    for part in [
        "&lt;b&gt;&quot;",
        "&lt;img src=x",
        "RETRIES_EXCEEDED",
        "<title>1 link down</title>",
        "node2 port 1",
        r#"class="command""#,
        r#"class="packet""#,
        r#"class="fault""#,
        "[retries-exceeded]",
    ] {
        assert!(page.contains(part), "{part} is missing");
    }
    assert!(!page.contains("<img") && !page.contains("<b>"));
    assert_eq!(page.matches("</script>").count(), 1);
}

#[test]
fn an_index_lists_the_runs_and_replaces_only_an_earlier_report() {
    let folder = TempDir::new().unwrap();
    let sweep = |seeds| run(folder.path(), &["lost-packet", "--seeds", seeds]);
    assert!(sweep("1..3").status.success() && sweep("1..2").status.success());
    assert_eq!(fs::read_dir(folder.path().join("out")).unwrap().count(), 3);
    let index = page(&folder, "index.html");
    assert!(index.contains("2 passed, 0 failed") && index.contains(r#"href="run-2.html""#));
    assert!(page(&folder, "run-2.html").contains("Seed 2"));

    fs::write(folder.path().join("out/index.html"), "the user's own").unwrap();
    let refused = sweep("1..2");
    assert_eq!(refused.status.code(), Some(2));
    assert!(String::from_utf8_lossy(&refused.stderr).contains("is not a report"));
    assert_eq!(page(&folder, "index.html"), "the user's own");
}

#[test]
fn shards_share_a_folder_and_its_index() {
    let folder = TempDir::new().unwrap();
    let shard = |part: &str, seeds| {
        let output = run(folder.path(), &["lost-packet", "--seeds", seeds, "--shard", part]);
        assert!(output.status.success(), "{output:?}");
    };
    let listed_seeds = || {
        let index = page(&folder, "index.html");
        let links = index.split("href=\"").skip(1).map(|rest| rest.split('"').next().unwrap());
        let seed = |link| page(&folder, link).split("<p>Seed ").nth(1).unwrap()[..1].to_owned();
        links.map(seed).collect::<String>()
    };
    shard("1/3", "1..5");
    assert!(page(&folder, "index.html").contains("2 passed, 0 failed; no report here from 2 of 3"));
    std::thread::scope(|scope| {
        scope.spawn(|| shard("2/3", "1..5"));
        shard("3/3", "1..5");
    });
    assert!(page(&folder, "index.html").contains("<h1>5 passed, 0 failed</h1>"));
    assert_eq!(listed_seeds(), "14253");
    shard("1/3", "7..7");
    assert_eq!(listed_seeds(), "7253");

    shard("1/2", "8..9");
    assert_eq!(listed_seeds(), "8");
    let names = fs::read_dir(folder.path().join("out")).unwrap().map(|it| it.unwrap().file_name());
    assert_eq!(names.filter(|name| name.to_string_lossy().ends_with(".html")).count(), 3);
}

#[test]
#[ignore = "needs Chromium; make test-full runs it"]
fn the_filter_works_in_a_browser() {
    let folder = report_of_a_failure();
    let shown = |query: &str| {
        let mut browser = Command::new("chromium");
        browser.args(["--headless", "--disable-gpu", "--disable-quic", "--no-first-run"]);
        browser.args(["--disable-background-networking", "--disable-component-update"]);
        browser.args(rustix::process::geteuid().is_root().then_some("--no-sandbox"));
        browser.arg(format!("--user-data-dir={}/browser", folder.path().display()));
        let address = format!("file://{}/out/index.html?{query}", folder.path().display());
        let output = browser.args(["--disable-sync", "--dump-dom", &address]).output().unwrap();
        let dom = String::from_utf8(output.stdout).unwrap();
        assert!(dom.contains(" shown</output>") && !dom.contains("<img"), "{dom}");
        dom.lines().filter(|line| line.starts_with("<section") && !line.contains("hidden=")).count()
    };
    assert_eq!(shown(""), page(&folder, "index.html").matches("<section").count());
    assert_eq!(shown("words=write_only+NODE1&hide=diagnosis"), 2, "a try and a retry");
    assert_eq!(shown("words=write_only&hide=diagnosis,packet"), 0);
}
