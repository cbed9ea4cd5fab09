// Static routes cost a full fat tree a third of its bandwidth under random pairs, and a fifth if only one of each writes.
lab(#{ links: "timed", topology: "fat-tree:36,levels=2,speed=EDR", routing: "fat-tree", timing: #{ buffer_bytes: 16 << 10 } });
start();

// The share of a link's 99.4 Gb/s that a flow gets, on average over some random pairings.
fn mean_share(pattern, pairings) {
    let sum = 0.0;
    for pairing in 0..pairings {
        let pairs = traffic(pattern);
        sleep("5us");
        let all = pairs.rates("20us");
        sum += all.reduce(|total, gbps| total + gbps, 0.0) / all.len() / 99.4;
        pairs.stop_traffic();
        wait_traffic(pairs);
    }
    sum / pairings
}

let shares = [mean_share("pairs", 6), mean_share("bisection", 10)];
print(shares);
expect(shares, [near(0.664, 0.02 / 0.664), near(0.809, 0.02 / 0.809)]);
