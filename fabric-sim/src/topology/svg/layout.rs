//! Orders and spaces the boxes of each column, so that few lines cross.

use super::fold::Diagram;

const ORDERING_PASSES: usize = 4;
/// How much more a switch is drawn to those below it than to those above: this keeps pods whole.
const DOWNWARD_PULL: usize = 8;

pub struct Layout {
    /// The levels that have boxes, from left to right.
    pub levels: Vec<usize>,
    /// Each box's column, and its row, which need not be whole.
    pub places: Vec<(usize, f64)>,
    /// How many boxes the fullest column has.
    pub rows: usize,
}

impl Layout {
    pub fn new(diagram: &Diagram) -> Self {
        let groups = &diagram.groups;
        let top = groups.iter().map(|group| group.level).max().unwrap_or(0);
        let mut columns = vec![Vec::new(); top + 1];
        groups.iter().enumerate().for_each(|(index, group)| columns[group.level].push(index));
        columns.retain(|column| !column.is_empty());
        columns.reverse();
        let mut neighbors = vec![Vec::new(); groups.len()];
        for [a, b] in diagram.bundles.iter().map(|bundle| bundle.ends) {
            neighbors[a].push(b);
            neighbors[b].push(a);
        }
        let mut layout = Self {
            levels: columns.iter().map(|column| groups[column[0]].level).collect(),
            places: vec![(0, 0.0); groups.len()],
            rows: columns.iter().map(Vec::len).max().unwrap_or(0),
        };
        columns.iter().enumerate().for_each(|(index, column)| layout.space_evenly(index, column));
        for _ in 0..ORDERING_PASSES {
            for (index, column) in columns.iter_mut().enumerate() {
                // Hosts follow their switches, and never the other way round.
                let pull = |group: usize| {
                    let pullers = neighbors[group].iter().filter(|&&other| {
                        groups[other].is_switch && layout.places[other].0 != index
                    });
                    let rows = pullers.flat_map(|&other| {
                        let (column, row) = layout.places[other];
                        std::iter::repeat_n(row, if column > index { DOWNWARD_PULL } else { 1 })
                    });
                    mean(rows).unwrap_or(layout.places[group].1)
                };
                let mut wanted: Vec<_> = column.iter().map(|&group| (pull(group), group)).collect();
                wanted.sort_by(|a, b| a.0.total_cmp(&b.0));
                *column = wanted.iter().map(|&(_, group)| group).collect();
                match layout.levels[index] {
                    0 => layout.space_as_wanted(&wanted),
                    _ => layout.space_evenly(index, column),
                }
            }
        }
        layout
    }

    fn space_evenly(&mut self, index: usize, column: &[usize]) {
        let step = self.rows as f64 / column.len() as f64;
        for (rank, &group) in column.iter().enumerate() {
            self.places[group] = (index, (rank as f64 + 0.5) * step - 0.5);
        }
    }

    /// Puts each box as near to its wanted row as leaves room for the others.
    fn space_as_wanted(&mut self, wanted: &[(f64, usize)]) {
        let mut highest = 0.0;
        for (rank, &(row, group)) in wanted.iter().enumerate() {
            let lowest = (self.rows - wanted.len() + rank) as f64;
            self.places[group].1 = row.max(highest).min(lowest);
            highest = self.places[group].1 + 1.0;
        }
    }
}

/// Rounded, so that boxes with the same neighbours tie and keep their order.
fn mean(values: impl Iterator<Item = f64>) -> Option<f64> {
    let (sum, count) = values.fold((0.0, 0), |(sum, count), value| (sum + value, count + 1));
    (count > 0).then(|| (sum / f64::from(count) * 64.0).round() / 64.0)
}
