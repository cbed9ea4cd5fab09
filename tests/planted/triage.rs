//! Each kind of report is told apart, and a finding is minimised, symbolised and saved once.

use std::fs;
use std::process::Stdio;
use std::time::Duration;

use serde_json::{Value, json};

use crate::scratch::{Plant, Scratch, stop};

/// A correct card's interrupt pin is 32.
const PLANT: Plant = Plant {
    file: "net/ethernet/mellanox/mlx4/fw.c",
    function: "\nint mlx4_QUERY_ADAPTER(",
    anchor: "\tget_board_id(",
    helper: r#"static noinline void mlx4_planted(u8 pin)
        {
            static DECLARE_COMPLETION(never);
            static DEFINE_MUTEX(lock);
            static DEFINE_MUTEX(other);
            static volatile int table[2];
            volatile int *volatile pointer = NULL;

            if (pin == 101) { pointer = kmalloc(4, GFP_KERNEL); kfree((void *)pointer); *pointer = 1; }
            if (pin == 102) table[pin]++;
            if (pin == 103) { mutex_lock(&lock); mutex_lock(&lock); }
            WARN_ON(pin == 104);
            if (pin == 105) *pointer = 1;
            if (pin == 106) wait_for_completion(&never);
            while (pin == 107 && !table[0]) table[1]++;
            if (pin == 108) asm volatile("1: jmp 1b");
            if (pin == 109) spin_lock(kzalloc(sizeof(spinlock_t), GFP_KERNEL));
            if (pin == 110) { mutex_lock(&lock); mutex_lock(&other); mutex_unlock(&lock);
                mutex_lock(&lock); mutex_unlock(&lock); mutex_unlock(&other); }
            if (pin == 111) { struct mutex *freed = kmalloc(sizeof(*freed), GFP_KERNEL);
                mutex_init(freed); kfree(freed); mutex_lock(freed); }
            table[1]++;
        }"#,
    call: "mlx4_planted(adapter->inta_pin);",
};

const REPORTS: [(u8, &str, &str); 11] = [
    (101, "kasan", "KASAN: slab-use-after-free"),
    (102, "ubsan", "UBSAN: array-index-out-of-bounds at fw.c:"),
    (103, "hang", "hang: blocked on mutex_lock"),
    (104, "warning", "WARNING at fw.c:"),
    (105, "oops", "oops: "),
    (106, "hang", "hang: blocked on wait_for_completion"),
    (107, "hang", "hang: the driver loops"),
    (108, "hang", "hang: the kernel spins"),
    (109, "lockdep", "lockdep: a lock is not initialised"),
    (110, "lockdep", "lockdep: possible circular locking dependency detected"),
    (111, "kasan", "KASAN: slab-use-after-free"),
];

fn probe_with(pin: u8, others: &[Value]) -> Value {
    let change = json!({ "set": { "bit": 128, "width": 8, "value": pin } });
    let fatal = json!({ "at": "command QUERY_ADAPTER", "nth": 1, "change": change });
    let deviations = [others, &[fatal]].concat();
    json!({ "format": 1, "profile": "connectx3", "workload": "probe", "deviations": deviations })
}

#[test]
fn reports_become_findings() {
    let scratch = Scratch::with(&[PLANT]);
    let harmless = [
        json!({ "at": "command QUERY_FW", "nth": 1, "change": { "delay_us": 50 } }),
        json!({ "at": "command MAP_ICM", "nth": 2, "change": { "delay_us": 50 } }),
        json!({ "at": "command MAP_ICM", "nth": 9000, "change": "lose" }),
    ];
    for (pin, kind, title) in REPORTS {
        let input = probe_with(pin, &[]).to_string().replace('{', "#{");
        let script = scratch.path("trial.rhai");
        fs::write(&script, format!("expect(trial({input}).finding, ());")).unwrap();
        let run = scratch.replay(&script, 1).remove(0);
        let found = run["finding"].as_str().unwrap();
        assert!(found.starts_with(title) && found.ends_with(" in mlx4_planted"), "{run:#}");
        assert_eq!(run["kind"], kind);
    }

    // Two inputs for one fault.
    fs::create_dir_all(scratch.path("out/corpus")).unwrap();
    for (name, others) in [("a", &harmless[..]), ("b", &harmless[1..])] {
        let path = scratch.path(&format!("out/corpus/{name}.json"));
        fs::write(path, probe_with(101, others).to_string()).unwrap();
    }
    let mut fuzzer = scratch.hcasim(&["fuzz", "driver", "--seconds=600", "--out=out", "--json"]);
    let mut fuzzer = fuzzer.stdout(Stdio::piped()).spawn().unwrap();
    while scratch.finding("mlx4_planted").is_none() && fuzzer.try_wait().unwrap().is_none() {
        std::thread::sleep(Duration::from_millis(100));
    }
    let summary: Value = serde_json::from_slice(&stop(fuzzer).stdout).unwrap();
    let title = "KASAN: slab-use-after-free in mlx4_planted";
    let saved = summary["saved"].as_array().unwrap().iter().filter(|it| it["title"] == title);
    let [finding] = saved.collect::<Vec<_>>()[..] else { panic!("{summary:#}") };
    assert_eq!((&finding["kind"], &finding["mode"]), (&json!("kasan"), &json!("any-value")));

    let file = scratch.path(finding["file"].as_str().unwrap());
    let text = fs::read_to_string(&file).unwrap();
    assert_eq!(text.matches("#{ at: ").count(), 1, "{text}");
    for part in ["// inta_pin = 0x65", "mlx4_planted drivers/net/ethernet/mellanox/mlx4/fw.c:"] {
        assert!(text.contains(part), "no {part} in:\n{text}");
    }
    assert!(scratch.replay(&file, 3).iter().all(|run| run["finding"] == title));

    // As a scenario it fails on the faulty driver, and passes on the stock one.
    let run = scratch.hcasim(&["run"]).arg(&file).output().unwrap();
    assert_eq!(run.status.code(), Some(1));
    let stock =
        std::process::Command::new(env!("CARGO_BIN_EXE_hcasim")).arg("run").arg(&file).status();
    assert!(stock.unwrap().success());
}
