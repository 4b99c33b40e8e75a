//! Finds cycles among imports, in either language.

use std::collections::{BTreeMap, BTreeSet, VecDeque};

/// A module's names from the root down. The root's is empty.
pub(crate) type ModulePath = Vec<String>;

/// One module's use of another.
pub(crate) struct Link {
    pub(crate) from: ModulePath,
    pub(crate) to: ModulePath,
    /// The file, the line and what is imported there.
    pub(crate) source: String,
}

/// Describes the cycles among siblings, each of which answers for the modules inside it.
pub(crate) fn sibling_cycles(links: &[Link]) -> Vec<String> {
    let between_siblings: Vec<Link> = links.iter().filter_map(between_siblings).collect();
    cycles(&between_siblings)
}

/// The link between the two ancestors where the paths part. `None` if one module holds the other.
fn between_siblings(link: &Link) -> Option<Link> {
    let level = link.from.iter().zip(&link.to).position(|(from, to)| from != to)?;
    Some(Link {
        from: link.from[..=level].to_vec(),
        to: link.to[..=level].to_vec(),
        source: link.source.clone(),
    })
}

/// Describes enough cycles to show every pair of modules that is part of one.
pub(crate) fn cycles(links: &[Link]) -> Vec<String> {
    let mut shown = BTreeSet::new();
    let mut descriptions = Vec::new();
    for link in links {
        if link.from == link.to || !shown.insert((&link.from, &link.to)) {
            continue;
        }
        if let Some(cycle) = shortest_cycle(link, links) {
            shown.extend(cycle.iter().map(|link| (&link.from, &link.to)));
            descriptions.push(describe(&cycle, links));
        }
    }
    descriptions
}

/// A breadth-first search for the way back to where `first` begins.
fn shortest_cycle<'a>(first: &'a Link, links: &'a [Link]) -> Option<Vec<&'a Link>> {
    let mut routes = BTreeMap::from([(&first.to, vec![first])]);
    let mut queue = VecDeque::from([&first.to]);
    while let Some(module) = queue.pop_front() {
        for link in links.iter().filter(|link| link.from == *module) {
            if !routes.contains_key(&link.to) {
                let mut route = routes[module].clone();
                route.push(link);
                routes.insert(&link.to, route);
                queue.push_back(&link.to);
            }
        }
    }
    routes.remove(&first.from)
}

fn describe(cycle: &[&Link], links: &[Link]) -> String {
    const SOURCES_SHOWN: usize = 3;
    let mut text = String::from("These imports form a cycle:\n");
    for step in cycle {
        let alike = links.iter().filter(|link| link.from == step.from && link.to == step.to);
        let sources: BTreeSet<&str> = alike.map(|link| link.source.as_str()).collect();
        text += &format!("  {} -> {}\n", step.from.join("/"), step.to.join("/"));
        for source in sources.iter().take(SOURCES_SHOWN) {
            text += &format!("      {source}\n");
        }
        if sources.len() > SOURCES_SHOWN {
            text += &format!("      and {} more\n", sources.len() - SOURCES_SHOWN);
        }
    }
    text
}
