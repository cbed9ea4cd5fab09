//! From an empty corpus, the fuzzer finds three faults of different kinds within ten minutes.

use std::fs;
use std::time::{Duration, Instant};

use crate::scratch::{Plant, Scratch, stop};

const NAMES: [&str; 3] =
    ["mlx4_planted_mailbox_index", "mlx4_planted_error_path", "mlx4_planted_eqe_field"];

const PLANTS: [Plant; 3] = [
    Plant {
        file: "fw.c",
        function: "\nint mlx4_QUERY_PORT(",
        anchor: "\t\tport_cap->max_tc_eth",
        helper: "static noinline void mlx4_planted_mailbox_index(u8 lanes)
            { static volatile int ports_with[9]; ports_with[lanes]++; }",
        call: "mlx4_planted_mailbox_index(field & 0xf);",
    },
    Plant {
        file: "cq.c",
        function: "\nint mlx4_cq_alloc(",
        anchor: "\t\tgoto err_radix;\n\n\tcq->cons_index",
        helper: "static noinline bool mlx4_planted_error_path(struct mlx4_cmd_mailbox *freed)
            { return READ_ONCE(freed->dma) != 1; }",
        call: "if (mlx4_planted_error_path(mailbox))",
    },
    Plant {
        file: "eq.c",
        function: "\nstatic int mlx4_eq_int(",
        anchor: "\t\t\tmlx4_cq_completion(",
        helper: "static noinline void mlx4_planted_eqe_field(u8 subtype)
            { static int counts[4]; static int *volatile table = counts; table[subtype & 7]++; }",
        call: "mlx4_planted_eqe_field(eqe->subtype);",
    },
];

#[test]
fn three_planted_faults_are_found_and_replay() {
    let scratch = Scratch::with(&PLANTS);
    let mut fuzzer =
        scratch.hcasim(&["fuzz", "driver", "--seconds=600", "--out=out"]).spawn().unwrap();
    let (began, mut found) = (Instant::now(), [None; 3]);
    while found.contains(&None) && fuzzer.try_wait().unwrap().is_none() {
        std::thread::sleep(Duration::from_millis(500));
        for (name, found) in NAMES.iter().zip(&mut found) {
            *found = found.or(scratch.finding(name).map(|_| began.elapsed()));
        }
    }
    stop(fuzzer);

    for (name, found) in NAMES.iter().zip(found) {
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
