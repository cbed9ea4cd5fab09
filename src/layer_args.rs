//! The option that chooses link layers.

use anyhow::{Context, ensure};
use clap::Args;
use lab::{LinkLayer, LinkLayers};

use crate::host_args::node_number;

#[derive(Args, Clone, Debug)]
pub struct LayerArgs {
    /// What the ports run: infiniband, ethernet, or one of each as in infiniband,ethernet. With
    /// node2= before it, it is that host's alone [default: infiniband]
    #[arg(long, value_name = "[HOST=]LAYER", value_parser = choice)]
    link_layer: Vec<(Option<usize>, LinkLayers)>,
}

fn choice(text: &str) -> anyhow::Result<(Option<usize>, LinkLayers)> {
    let Some((host, layers)) = text.split_once('=') else { return Ok((None, text.parse()?)) };
    Ok((Some(node_number(host).map_err(anyhow::Error::msg)?), layers.parse()?))
}

impl LayerArgs {
    pub fn check(&self, hosts: usize) -> anyhow::Result<()> {
        for (place, &(host, _)) in self.link_layer.iter().enumerate() {
            let number = host.unwrap_or(0);
            (number <= hosts)
                .then_some(())
                .with_context(|| format!("--link-layer: the lab has no host node{number}"))?;
            ensure!(
                self.link_layer[..place].iter().all(|it| it.0 != host),
                "--link-layer is given twice for the same cards"
            );
        }
        Ok(())
    }

    /// Those of a host, from 1, or with `None` the lab's.
    pub fn of(&self, host: Option<usize>) -> LinkLayers {
        let given = |host| self.link_layer.iter().find(|it| it.0 == host).map(|it| it.1);
        given(host).or(given(None)).unwrap_or_default()
    }

    pub fn has_ethernet(&self) -> bool {
        self.link_layer.iter().any(|(_, layers)| layers.0.contains(&LinkLayer::Ethernet))
    }
}
