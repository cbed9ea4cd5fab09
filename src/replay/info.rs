//! `hcasim replay --info`.

use lab::journal::{Ending, ReadError, Reader};

pub fn print(mut reader: Reader) -> Result<(), ReadError> {
    let (header, lab) = (reader.header(), &reader.header().lab);
    let (nodes, cables) = (lab.topology.nodes().len(), lab.topology.cables().len());
    println!("recorded by hcasim {}, with seed {}", header.hcasim, lab.seed);
    println!("topology: {nodes} nodes, {cables} cables");
    for card in &lab.cards {
        let profile = lab.profile_of(card);
        println!("card {}: {}, device {:#06x}", card.name, profile.family(), profile.device_id());
    }
    let (end, ending) = reader.skim(|time, change| println!("{time} {change}"))?;
    println!("{} inputs, up to {end}; {}", reader.inputs(), explain(ending));
    Ok(())
}

pub fn explain(ending: Ending) -> &'static str {
    match ending {
        Ending::Finished => "the recording is complete",
        Ending::Cut => {
            "the recording ends early: its lab was killed or still runs, or the file was cut"
        }
        Ending::Panicked => {
            "the recorded lab stopped on a bug in hcasim in the last input, which cannot be checked"
        }
    }
}
