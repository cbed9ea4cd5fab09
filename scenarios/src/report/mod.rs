//! Runs as HTML pages that need no other file and no network.

mod page;
mod sequence;
mod timeline;

use std::fmt::{self, Display, Formatter, Write};
use std::path::{Path, PathBuf};
use std::{fs, io};

use ib_protocol::text::printable;

use self::page::Page;
use crate::{Run, Verdict};

/// In a sweep, this many runs that pass get a page, and as many that do not.
const MOST_PAGES: usize = 100;
/// Tells our pages from the user's files, which are never overwritten.
const MARK: &str = r#"<meta name="generator" content="hcasim">"#;

/// A folder with a page for each run, and `index.html` to list them.
#[derive(Debug)]
pub struct Report {
    folder: PathBuf,
    /// The index's lines, by the runs' places.
    rows: Vec<(usize, String)>,
    passed: usize,
    failed: usize,
}

impl Report {
    /// Makes the folder, and removes the pages of an earlier report from it.
    pub fn create(folder: &Path) -> io::Result<Self> {
        fs::create_dir_all(folder)?;
        let mut earlier = Vec::new();
        for entry in fs::read_dir(folder)? {
            let entry = entry?;
            let name = entry.file_name().to_string_lossy().into_owned();
            if name == "index.html" || (name.starts_with("run-") && name.ends_with(".html")) {
                if !entry.file_type()?.is_file() || !is_our_page(&entry.path())? {
                    return Err(io::Error::other(format!("{name} is there, and is not a report")));
                }
                earlier.push(entry.path());
            }
        }
        earlier.iter().try_for_each(fs::remove_file)?;
        Ok(Self { folder: folder.to_owned(), rows: Vec::new(), passed: 0, failed: 0 })
    }

    /// Writes a run's page. `place` orders the runs, and names the page.
    pub fn add(&mut self, place: usize, run: &Run) -> io::Result<()> {
        let alike =
            if run.verdict == Verdict::Passed { &mut self.passed } else { &mut self.failed };
        *alike += 1;
        if *alike > MOST_PAGES {
            return Ok(());
        }
        let file = format!("run-{}.html", place + 1);
        fs::write(self.folder.join(&file), document(&run.name, &Page(run)))?;
        let cause = run.failure.as_deref().and_then(|failure| failure.lines().next());
        let row = format!(
            r#"<tr><td>{}<td><a href="{file}">{}</a><td>{}<td>{:.2} s<td>{}"#,
            Badge(run.verdict),
            Text(&run.name),
            run.seed,
            run.duration.as_secs_f64(),
            Text(cause.unwrap_or_default())
        );
        self.rows.push((place, row));
        Ok(())
    }

    /// Writes `index.html`, and returns its path. The page of a lone run becomes the index.
    pub fn finish(mut self) -> io::Result<PathBuf> {
        let index = self.folder.join("index.html");
        if let [(place, _)] = self.rows[..] {
            fs::rename(self.folder.join(format!("run-{}.html", place + 1)), &index)?;
            return Ok(index);
        }
        self.rows.sort();
        let mut body = format!("<h1>{} passed, {} failed</h1>\n", self.passed, self.failed);
        if self.passed.max(self.failed) > MOST_PAGES {
            let _ = writeln!(body, "<p>Only the first {MOST_PAGES} runs of each kind are listed.");
        }
        body += "<table class=\"runs\"><tr><th><th>Scenario<th>Seed<th>Time<th>Cause\n";
        body.extend(self.rows.iter().flat_map(|(_, row)| [row, "\n"]));
        fs::write(&index, document("Scenarios", &(body + "</table>")))?;
        Ok(index)
    }
}

fn is_our_page(path: &Path) -> io::Result<bool> {
    let mut start = Vec::new();
    io::Read::read_to_end(&mut io::Read::take(fs::File::open(path)?, 256), &mut start)?;
    Ok(String::from_utf8_lossy(&start).contains(MARK))
}

fn document(title: &str, body: &dyn Display) -> String {
    const POLICY: &str =
        "default-src 'none'; style-src 'unsafe-inline'; script-src 'unsafe-inline'";
    format!(
        r#"<!DOCTYPE html>
<html lang="en"><head><meta charset="utf-8">{MARK}
<meta name="viewport" content="width=device-width">
<meta http-equiv="Content-Security-Policy" content="{POLICY}">
<title>{} - hcasim</title>
<style>{}</style></head>
<body>
{body}
</body></html>
"#,
        Text(title),
        include_str!("style.css")
    )
}

/// Text that HTML will not take for markup, in an element or in a quoted attribute.
struct Text<'a>(&'a str);

impl Display for Text<'_> {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        for (index, line) in self.0.lines().enumerate() {
            f.write_str(if index == 0 { "" } else { "\n" })?;
            printable(line).chars().try_for_each(|letter| match letter {
                '&' => f.write_str("&amp;"),
                '<' => f.write_str("&lt;"),
                '>' => f.write_str("&gt;"),
                '"' => f.write_str("&quot;"),
                _ => f.write_char(letter),
            })?;
        }
        Ok(())
    }
}

struct Badge(Verdict);

impl Display for Badge {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let (class, word) = match self.0 {
            Verdict::Passed => ("good", "passed"),
            Verdict::Failed => ("bad", "failed"),
            Verdict::Invalid => ("bad", "invalid"),
            Verdict::NeverBooted => ("bad", "no boot"),
        };
        write!(f, r#"<span class="badge {class}">{word}</span>"#)
    }
}
