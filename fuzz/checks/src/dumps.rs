//! Table dumps and host lists, and the check of those that are accepted.

use fabric_sim::check::{Check, CheckError, CheckOptions, DumpReader};
use fabric_sim::{Topology, hostlist};

const RING: &str = "torus:3,hosts=2";
/// A few digits can ask for a list whose size alone breaks the bounds.
const MAX_LIST_DIGITS: usize = 4;

/// A form feed parts the dumps of a ring from a list of its hosts.
pub(crate) fn run(input: &[u8]) -> Result<&'static str, String> {
    let mut parts = input.splitn(2, |&byte| byte == b'\x0c');
    let (dumps, mut options) = (parts.next().unwrap_or_default(), CheckOptions::default());
    options.hosts = parts.next().map(|list| String::from_utf8_lossy(list).into_owned());
    options.hosts.take_if(|list| list.bytes().filter(u8::is_ascii_digit).count() > MAX_LIST_DIGITS);
    if let Some(list) = &options.hosts {
        let mut names = hostlist::expand(list)?;
        let mut again = hostlist::expand(&hostlist::fold(&names)).expect("a folded list is read");
        for names in [&mut names, &mut again] {
            names.sort();
            names.dedup();
        }
        assert_eq!(again, names, "a folded list has other names");
    }
    (options.without, options.draw) = (vec!["switch-0:3".into()], true);
    let judge = || {
        let mut reader = DumpReader::new(&Topology::generate(RING).expect("a valid description"));
        reader.begin_file("dump");
        dumps.chunks(1000).try_for_each(|piece| reader.feed(piece))?;
        reader.end_file()?;
        Ok(Check::new(reader.finish()?, options)?.finish())
    };
    let report = judge().map_err(|error: CheckError| error.to_string())?;
    assert_eq!(report.unreachable.iter().map(|it| it.pairs).sum::<u64>(), report.unreachable_pairs);
    assert!(report.unreachable_pairs <= report.pairs);
    Ok("tables")
}

/// Each format of row, after a sound table for each switch.
pub(crate) fn seeds() -> Vec<String> {
    let (mut listed, mut dumped) = (String::new(), String::new());
    for switch in 0..3 {
        let guid = format!("0x0002c902000000{}0", switch + 1);
        listed += &format!("Unicast lids [0x0-0x6] of switch Lid 9 guid {guid} (s):\n");
        dumped += &format!("dump_ucast_routes: Switch {guid}\nLID    : Port : Hops : Optimal\n");
        for host in 0..6 {
            let (lid, port) = (host + 1, [host % 2 + 1, 3, 4][(host / 2 + 3 - switch) % 3]);
            listed += &format!(
                "0x000{lid} 00{port} : (Channel Adapter portguid 0x0002c903000000{lid}1: 'n')\n"
            );
            dumped += &format!("0x000{lid} : 00{port}  : 01   : yes\n");
        }
        listed += "6 valid lids dumped\n";
    }
    let (switch, ca) = ("0x0002c90200000010", "0x0002c9030000001");
    let others = [
        format!(
            "Multicast mlids [0xc000-0xc01f] of switch Lid 9 guid {switch} (s):\n0xc000        x x x\n0xc001      000e\n"
        ),
        format!("Switch {switch}\n0xC000 : 0x001  0x003\n\x0cnode[1-3],node5"),
        format!("Switch {switch}, base LID 9, \"s\"\n1   3   :{}\n", " 15 1".repeat(8)),
        format!(
            "Channel Adapter {ca}1, base LID 1, \"n\", port 1\n0x0003 : 2 : 4 : 7\n0x0004 : UNREACHABLE\n"
        ),
        format!("{ca}0 3 1\n{switch} 1 3{}\n", " 0x10".repeat(8)),
        "PathRecord dump:\nsgid.....fe80::2:c903:0:11\ndlid.....3\nsl.......0x2\n".to_owned(),
    ];
    others.iter().map(|other| dumped.clone() + other).chain([listed]).collect()
}
