//! From an empty corpus, the fuzzer finds faults of different kinds within ten minutes, and a
//! real deadlock within thirty.

use std::fs;
use std::process::Command;
use std::time::{Duration, Instant};

use crate::scratch::{Plant, Scratch, stop};

const NAMES: [&str; 3] =
    ["mlx4_planted_mailbox_index", "mlx4_planted_error_path", "mlx4_planted_eqe_field"];

const PLANTS: [Plant; 3] = [
    Plant {
        file: "net/ethernet/mellanox/mlx4/fw.c",
        function: "\nint mlx4_QUERY_PORT(",
        anchor: "\t\tport_cap->max_tc_eth",
        helper: "static noinline void mlx4_planted_mailbox_index(u8 lanes)
            { static volatile int ports_with[9]; ports_with[lanes]++; }",
        call: "mlx4_planted_mailbox_index(field & 0xf);",
    },
    Plant {
        file: "net/ethernet/mellanox/mlx4/cq.c",
        function: "\nint mlx4_cq_alloc(",
        anchor: "\t\tgoto err_radix;\n\n\tcq->cons_index",
        helper: "static noinline bool mlx4_planted_error_path(struct mlx4_cmd_mailbox *freed)
            { return READ_ONCE(freed->dma) != 1; }",
        call: "if (mlx4_planted_error_path(mailbox))",
    },
    Plant {
        file: "net/ethernet/mellanox/mlx4/eq.c",
        function: "\nstatic int mlx4_eq_int(",
        anchor: "\t\t\tmlx4_cq_completion(",
        helper: "static noinline void mlx4_planted_eqe_field(u8 subtype)
            { static int counts[4]; static int *volatile table = counts; table[subtype & 7]++; }",
        call: "mlx4_planted_eqe_field(eqe->subtype);",
    },
];

const MLX5_NAMES: [&str; 2] = ["mlx5_planted_eqe_field", "mlx5_planted_error_cqe"];
/// Both lie on paths that only traffic takes.
const MLX5_PLANTS: [Plant; 2] = [
    Plant {
        file: "net/ethernet/mellanox/mlx5/core/eq.c",
        function: "\nstatic int mlx5_eq_comp_int(",
        anchor: "\t\tcq = mlx5_eq_cq_get(",
        helper: "static noinline void mlx5_planted_eqe_field(u8 subtype)
                 { static int counts[4]; static int *volatile table = counts; table[subtype & 7]++; }",
        call: "mlx5_planted_eqe_field(eqe->sub_type);",
    },
    Plant {
        file: "infiniband/hw/mlx5/cq.c",
        function: "\nstatic void mlx5_handle_error_cqe(",
        anchor: "\twc->vendor_err = ",
        helper: "static noinline void mlx5_planted_error_cqe(u8 syndrome)
                 { static volatile int seen[0x20]; seen[syndrome]++; }",
        call: "mlx5_planted_error_cqe(cqe->syndrome);",
    },
];

#[test]
fn three_faults_in_mlx4_are_found_and_replay() {
    prove("connectx3", &PLANTS, &NAMES);
}

#[test]
fn two_faults_in_mlx5_are_found_and_replay() {
    prove("connectx5", &MLX5_PLANTS, &MLX5_NAMES);
}

/// Nothing is planted: Debian's mlx4 deadlocks if it is unbound while it recovers.
#[test]
fn a_deadlock_in_the_stock_mlx4_is_found_and_its_export_hangs_the_stock_kernel() {
    const NAME: &str = "hang-blocked-on-__flush_workqueue-in-mlx4_stop_catas_poll";
    let folder = tempfile::tempdir().unwrap();
    let hcasim = |arguments: &[&str]| {
        let mut command = Command::new(env!("CARGO_BIN_EXE_hcasim"));
        command.current_dir(folder.path()).args(arguments);
        command
    };
    assert!(hcasim(&["kit", "uml"]).status().unwrap().success());
    let mut fuzzer = hcasim(&["fuzz", "driver", "--seconds=1800", "--out=out"]).spawn().unwrap();
    let (began, file) = (Instant::now(), format!("out/findings/{NAME}.rhai"));
    while !folder.path().join(&file).exists() && fuzzer.try_wait().unwrap().is_none() {
        std::thread::sleep(Duration::from_millis(500));
    }
    let took = began.elapsed();
    stop(fuzzer);
    assert!(took <= Duration::from_secs(1800), "it was not found");
    println!("{NAME}: found after {took:.0?}");

    let replays = hcasim(&["fuzz", "replay", "--times=10", &file]).output().unwrap().stdout;
    let replays = String::from_utf8(replays).unwrap();
    assert_eq!(
        replays.matches("found: hang: blocked on __flush_workqueue").count(),
        10,
        "{replays}"
    );
    assert!(hcasim(&["fuzz", "export", "--out=.", &file]).status().unwrap().success());
    let run = hcasim(&["run", &format!("{NAME}-stock.rhai")]).output().unwrap();
    let said = String::from_utf8([run.stdout, run.stderr].concat()).unwrap();
    assert_eq!(run.status.code(), Some(1), "{said}");
    assert!(said.contains("blocked for more than") && said.contains("mlx4_remove_one"), "{said}");
}

fn prove(profile: &str, plants: &[Plant], names: &[&str]) {
    let scratch = Scratch::with(plants);
    let mut fuzzer = scratch
        .hcasim(&["fuzz", "driver", "--seconds=600", "--out=out", "--profile", profile])
        .spawn()
        .unwrap();
    let (began, mut found) = (Instant::now(), vec![None; names.len()]);
    while found.contains(&None) && fuzzer.try_wait().unwrap().is_none() {
        std::thread::sleep(Duration::from_millis(500));
        for (name, found) in names.iter().zip(&mut found) {
            *found = found.or(scratch.finding(name).map(|_| began.elapsed()));
        }
    }
    stop(fuzzer);

    for (name, found) in names.iter().zip(found) {
        let took = found.unwrap_or_else(|| panic!("{name} was not found"));
        let file = scratch.finding(name).unwrap();
        let text = fs::read_to_string(&file).unwrap();
        let title = text.lines().next().unwrap().trim_start_matches("// ");
        let runs = scratch.replay(&file, 10);
        let repeats = runs.iter().filter(|run| run["finding"] == title).count();
        println!("{title}: found after {took:.0?}, and replays {repeats} times in 10");
        assert_eq!(repeats, 10, "{runs:?}");
        assert!(took <= Duration::from_secs(600));
    }
}
