//! The reports' pages, in a real browser, and the folder that they are written in.

use std::fs;
use std::path::Path;
use std::process::Command;

use race_runtime::Explore;
use serde_json::{Value, json};

use crate::postgres::both::{LOCK_1, bank, number, run, script};
use crate::support::child_test;

const HOSTILE: &str =
    "</style></div><img src=x onerror=alert(1)><script>document.write(1)</script>";

/// Measures the page, and leaves the figures in its place.
const PROBE: &str = "<script>
    const all = selector => [...document.querySelectorAll(selector)];
    const boxes = selector => all(selector).map(own => own.getBoundingClientRect());
    const steps = boxes('.step');
    const meet = (a, b) => a.left < b.right - 1 && b.left < a.right - 1 && a.top < b.bottom - 1 && b.top < a.bottom - 1;
    const isAt = (arrow, span) => Math.abs(arrow.left - span.right) < 12 && span.top < arrow.top && arrow.top < span.bottom;
    const facts = {
        lanes: all('.lane').length,
        steps: steps.length,
        overlaps: steps.filter(a => steps.some(b => a != b && meet(a, b))).length,
        clipped: all('.step').filter(own => own.scrollWidth > own.clientWidth).length,
        isTooWide: document.documentElement.scrollWidth > innerWidth,
        arrowsAtHolder: boxes('.arrow.left').filter(own => boxes('.transaction').some(span => isAt(own, span))).length,
        waits: all('.wait').length,
        chartTops: boxes('.chart').map(own => own.top),
        links: all('.matrix a').length,
        deadLinks: all('a').filter(own => !document.getElementById(own.hash.slice(1))).length,
        foreign: all('img, script, link, iframe').length - 1,
        paper: getComputedStyle(document.body).backgroundColor,
        text: document.body.innerText,
    };
    document.documentElement.textContent = 'FACTS' + encodeURIComponent(JSON.stringify(facts)) + 'FACTS';
</script>";

/// What a browser makes of the page, without the policy that would stop the probe.
fn open(page: &Path, is_dark: bool) -> Value {
    let folder = tempfile::tempdir().unwrap();
    let html = fs::read_to_string(page).unwrap();
    assert!(html.contains("default-src 'none'"));
    let copy = folder.path().join("page.html");
    fs::write(
        &copy,
        html.replace("Content-Security-Policy", "none") + PROBE,
    )
    .unwrap();

    let names = ["chromium", "chromium-browser", "google-chrome"];
    let browser = names.into_iter().find_map(|name| which::which(name).ok());
    let mut browser = Command::new(browser.expect("this test needs Chromium"));
    browser.args([
        "--headless",
        "--disable-gpu",
        "--no-first-run",
        "--disable-background-networking",
        "--disable-component-update",
        "--disable-sync",
        "--window-size=1500,900",
        "--dump-dom",
        &format!(
            "--blink-settings=preferredColorScheme={}",
            u8::from(!is_dark)
        ),
        &format!(
            "--user-data-dir={}",
            folder.path().join("profile").display()
        ),
    ]);
    browser.args(
        rustix::process::geteuid()
            .is_root()
            .then_some("--no-sandbox"),
    );
    let output = browser.arg(&copy).output().unwrap();
    let dom = String::from_utf8_lossy(&output.stdout);
    let facts = dom
        .split("FACTS")
        .nth(1)
        .unwrap_or_else(|| panic!("{output:?}"));
    let facts = percent_encoding::percent_decode_str(facts)
        .decode_utf8()
        .unwrap();
    let facts: Value = serde_json::from_str(&facts).unwrap();
    for flaw in ["overlaps", "clipped", "deadLinks", "foreign"] {
        assert_eq!(facts[flaw], 0, "{flaw}");
    }
    assert_eq!(facts["isTooWide"], false);
    facts
}

#[test]
fn six_actors_and_300_steps_are_laid_out_in_light_and_dark_and_text_stays_text() {
    let long = format!(
        "SELECT '{HOSTILE}', {} 'the very end'",
        "1 + 1, ".repeat(400)
    );
    let failure = bank().try_run(async |race| {
        let holder = race.hold("holder", LOCK_1).await;
        let mut tasks = Vec::new();
        for n in 0..5 {
            let mut statements = vec!["SELECT count(*) FROM log"; 58];
            statements.extend([&long, LOCK_1]);
            tasks.push(script(&race, &format!("{n} {HOSTILE}"), &statements));
            race.observer().blocked(&tasks[n]).by(&holder).await;
        }
        Err(HOSTILE)
    });
    let failure = failure.unwrap_err();
    let [light, dark] = [false, true].map(|is_dark| open(failure.report_path().unwrap(), is_dark));
    let counts = ["lanes", "steps", "waits", "arrowsAtHolder"].map(|name| &light[name]);
    assert_eq!(json!(counts), json!([7, 307, 5, 5]));
    assert_ne!(light["paper"], dark["paper"]);
    let text = light["text"].as_str().unwrap();
    assert!(text.contains(&long));
}

#[test]
fn the_matrix_links_to_each_race_which_has_its_serial_order_beside_it() {
    let failure = bank()
        .linearizable()
        .explore(Explore::default())
        .try_run(async |race| {
            let double = async |db| {
                let balance = number(&db, "SELECT balance FROM accounts WHERE id = 1").await;
                run(
                    &db,
                    &format!("UPDATE accounts SET balance = {} WHERE id = 1", 2 * balance),
                )
                .await
            };
            race.pairs().with(HOSTILE, double).await;
        });
    let facts = open(failure.unwrap_err().report_path().unwrap(), false);
    assert_eq!(facts["links"], 1);
    assert_eq!(facts["chartTops"][0], facts["chartTops"][1]);
    assert!(facts["text"].as_str().unwrap().contains("100 200"));
}

/// Under RACE_AUDIT it passes. Otherwise it fails, after one statement.
#[test]
#[ignore = "the other tests run it in a process of its own"]
fn child() {
    bank().run(async |race| {
        let sql = format!("SELECT '{HOSTILE}', 'x' FROM accounts WHERE id = 1 FOR UPDATE");
        script(&race, "a", &[&sql]).await.unwrap();
        assert!(std::env::var("RACE_AUDIT").is_ok(), "as planned");
    });
}

fn run_child(folder: &Path, variable: &str, value: &str) -> String {
    let mut child = child_test(module_path!());
    let output = child
        .env("RACE_REPORT_DIR", folder)
        .env(variable, value)
        .output();
    String::from_utf8(output.unwrap().stderr).unwrap()
}

#[test]
fn the_audit_has_a_page() {
    let folder = tempfile::tempdir().unwrap();
    run_child(folder.path(), "RACE_AUDIT", "1");
    let facts = open(&folder.path().join("audit.html"), false);
    let text = facts["text"].as_str().unwrap();
    assert!(
        text.contains("Needed by no test") && text.contains(HOSTILE),
        "{text}"
    );
}

#[test]
fn the_report_follows_columns_and_names_its_page_which_a_later_run_replaces() {
    let folder = tempfile::tempdir().unwrap();
    let reports = folder.path().join("new/żółć");
    let [wide, narrow] = ["300", "70"].map(|columns| run_child(&reports, "COLUMNS", columns));
    let whole = "FOR UPDATE → ('</style>";
    assert!(
        wide.contains(whole) && !narrow.contains(whole),
        "{wide}{narrow}"
    );
    assert!(wide.contains("both/mod.rs:"), "{wide}");

    let (_, page) = wide.split_once("The whole report: ").unwrap();
    assert!(Path::new(page.lines().next().unwrap()).is_file());
    assert_eq!(fs::read_dir(reports).unwrap().count(), 2);
}

#[test]
fn a_folder_that_cannot_be_written_changes_no_verdict() {
    let file = tempfile::NamedTempFile::new().unwrap();
    let report = run_child(&file.path().join("below a file"), "COLUMNS", "120");
    assert!(
        report.contains("as planned") && report.contains("No page was written in"),
        "{report}"
    );
}
