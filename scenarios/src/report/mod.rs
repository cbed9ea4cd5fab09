//! Runs as HTML pages that need no other file and no network.

mod folder;
mod links;
mod names;
mod page;
mod plot;
mod rows;
mod sequence;
mod story;
mod timeline;
mod topology;
mod traffic;

use std::fmt::{self, Display, Formatter, Write};
use std::io;
use std::path::{Path, PathBuf};

use maud::{DOCTYPE, Markup, PreEscaped, html};

use self::folder::{Folder, INDEX, list_name, page_name};
use crate::markup::Text;
use crate::{Run, Shard, Verdict};

/// In a sweep, this many runs that pass get a page, and as many that do not.
const MAX_PAGES: usize = 100;
/// Tells our pages from the user's files, which are never overwritten.
const MARK: &str = r#"<meta name="generator" content="hcasim">"#;
/// Around a list of runs, so that the index can take it from its shard's page.
const LIST_MARKS: [&str; 2] = ["<!-- runs ", "<!-- end of runs -->"];

/// A folder with a page for each run, and `index.html` to list them.
#[derive(Debug)]
pub struct Report {
    folder: Folder,
    shard: Option<Shard>,
    /// The index's lines, by the runs' places.
    rows: Vec<(usize, String)>,
    totals: Totals,
}

#[derive(Clone, Copy, Debug, Default)]
struct Totals {
    passed: usize,
    failed: usize,
    unmade: usize,
}

impl Display for Totals {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        write!(f, "{} passed, {} failed", self.passed, self.failed)?;
        if self.unmade > 0 { write!(f, ", {} not run", self.unmade) } else { Ok(()) }
    }
}

impl Report {
    /// Makes the folder, which the sweep's other shards may share. An earlier report in it stays
    /// until [`Self::finish`].
    pub fn create(folder: &Path, shard: Option<Shard>) -> io::Result<Self> {
        let folder = Folder::open(folder, shard)?;
        Ok(Self { folder, shard, rows: Vec::new(), totals: Totals::default() })
    }

    /// Whether a report may write or remove a file of this name.
    pub fn has_name(name: &str) -> bool {
        folder::is_report_name(name)
    }

    /// A run's page.
    pub fn page(run: &Run) -> String {
        document(&run.name, &page::page(run).0)
    }

    /// Whether the next run that passes, or the next that does not, gets a page.
    pub fn has_room(&self, has_passed: bool) -> bool {
        (if has_passed { self.totals.passed } else { self.totals.failed }) < MAX_PAGES
    }

    /// Writes a run's page, which is made here if none is given. `place` orders the runs, and
    /// names the page.
    pub fn add(&mut self, place: usize, run: &Run, page: Option<String>) -> io::Result<()> {
        let has_passed = run.verdict == Verdict::Passed;
        let has_room = self.has_room(has_passed);
        *(if has_passed { &mut self.totals.passed } else { &mut self.totals.failed }) += 1;
        if !has_room {
            return Ok(());
        }
        let file = page_name(self.shard, place);
        self.folder.write(&file, &page.unwrap_or_else(|| Self::page(run)))?;
        let cause = run.failure.as_deref().and_then(|failure| failure.lines().next());
        let row = html! { tr {
            td { (badge(run.verdict)) }
            td { a href=(file) { (Text(&run.name)) } }
            td { (run.seed) }
            td { (format!("{:.2} s", run.duration.as_secs_f64())) }
            td { (Text(cause.unwrap_or_default())) }
        } };
        self.rows.push((place, row.0));
        Ok(())
    }

    /// Counts runs that were planned and not made.
    pub fn add_unmade(&mut self, count: usize) {
        self.totals.unmade += count;
    }

    /// Writes `index.html`, puts the report in place of the earlier one, and returns the index's
    /// path. The page of a lone run becomes the index.
    pub fn finish(mut self) -> io::Result<PathBuf> {
        let _lock = self.shard.and_then(|_| self.folder.lock());
        if let (&[(place, _)], None, 0) = (&self.rows[..], self.shard, self.totals.unmade) {
            self.folder.rename(&page_name(None, place), INDEX)?;
        } else {
            let list = self.list();
            let page = document("Scenarios", &format!("<h1>{}</h1>\n{list}", self.totals));
            self.folder.write(&list_name(self.shard), &page)?;
            if let Some(shard) = self.shard {
                let mut lists = self.folder.other_lists()?;
                lists.push((shard, page));
                self.folder.write(INDEX, &index_of_shards(lists, shard.count))?;
            }
        }
        let index = self.folder.path.join(INDEX);
        self.folder.publish().map(|()| index)
    }

    fn list(&mut self) -> String {
        self.rows.sort();
        let Totals { passed, failed, unmade } = self.totals;
        let mut list = format!("{}{passed} {failed} {unmade} -->\n", LIST_MARKS[0]);
        if passed.max(failed) > MAX_PAGES {
            let _ = writeln!(list, "<p>Only the first {MAX_PAGES} runs of each kind are listed.");
        }
        list += "<table class=\"runs\"><tr><th><th>Scenario<th>Seed<th>Time<th>Cause\n";
        list.extend(self.rows.iter().flat_map(|(_, row)| [row, "\n"]));
        list + "</table>" + LIST_MARKS[1]
    }
}

/// The totals and the list on a shard's page.
fn read_list(page: &str) -> Option<(Totals, &str)> {
    let marked = page.split_once(LIST_MARKS[0])?.1.split_once(LIST_MARKS[1])?.0;
    let (numbers, list) = marked.split_once(" -->")?;
    let mut numbers = numbers.split(' ').map(|number| number.parse::<u32>().ok());
    let mut next = || numbers.next().flatten().map(|number| number as usize);
    Some((Totals { passed: next()?, failed: next()?, unmade: next()? }, list))
}

fn index_of_shards(mut pages: Vec<(Shard, String)>, count: usize) -> String {
    pages.sort_by_key(|(shard, _)| shard.index);
    let (mut all, mut missing, mut lists) = (Totals::default(), count, String::new());
    for (shard, page) in &pages {
        let Some((totals, list)) = read_list(page) else { continue };
        all.passed += totals.passed;
        all.failed += totals.failed;
        all.unmade += totals.unmade;
        missing -= 1;
        let _ = writeln!(lists, "<h2>Shard {}/{count}: {totals}</h2>{list}", shard.index);
    }
    let missing = match missing {
        0 => String::new(),
        _ => format!("; no report here from {missing} of {count} shards"),
    };
    document("Scenarios", &format!("<h1>{all}{missing}</h1>\n{lists}"))
}

fn document(title: &str, body: &str) -> String {
    const POLICY: &str =
        "default-src 'none'; style-src 'unsafe-inline'; script-src 'unsafe-inline'";
    let page = html! {
        (DOCTYPE)
        html lang="en" {
            head {
                meta charset="utf-8";
                (PreEscaped(MARK))
                meta name="viewport" content="width=device-width";
                meta http-equiv="Content-Security-Policy" content=(POLICY);
                title { (Text(title)) " - hcasim" }
                style { (PreEscaped(include_str!("style.css"))) }
            }
            body { (PreEscaped(body)) }
        }
    };
    page.0
}

fn badge(verdict: Verdict) -> Markup {
    let (class, word) = match verdict {
        Verdict::Passed => ("good", "passed"),
        Verdict::Failed => ("bad", "failed"),
        Verdict::Invalid => ("bad", "invalid"),
        Verdict::NeverBooted => ("bad", "no boot"),
    };
    html! { span.badge.(class) { (word) } }
}
