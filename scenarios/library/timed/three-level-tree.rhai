// On three levels, random pairs get little more than half of the rated bandwidth, as real clusters' routes do.
lab(#{ links: "timed", topology: "fat-tree:12,speed=EDR", routing: "fat-tree" });
start();

// The share of a link's 99.4 Gb/s that a flow gets, on average over some random pairings.
fn mean_share(pattern, pairings) {
    let sum = 0.0;
    for pairing in 0..pairings {
        let pairs = traffic(pattern);
        sleep("50us");
        let all = pairs.rates("20us");
        sum += all.reduce(|total, gbps| total + gbps, 0.0) / all.len() / 99.4;
        pairs.stop_traffic();
        wait_traffic(pairs);
    }
    sum / pairings
}

let share = mean_share("pairs", 2);
print(share);
// The published 55 to 60% are of other trees, so they are only a guide.
expect(share, near(0.575, 0.15));
