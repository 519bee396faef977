//! The architecture, as far as a test can hold it.

mod exports;

use std::{
    collections::{BTreeMap, BTreeSet},
    fs,
    path::Path,
    process::Command,
};

type Module = Vec<String>;

const ROOT: &str = env!("CARGO_MANIFEST_DIR");

#[test]
fn the_core_has_no_runtime_or_transport() {
    let arguments = "tree --offline -p fermata-session -e normal --prefix none".split(' ');
    let output = Command::new(env!("CARGO")).args(arguments).current_dir(ROOT).output().unwrap();
    let tree = String::from_utf8(output.stdout).unwrap();
    assert!(tree.contains("prost"), "{}", String::from_utf8_lossy(&output.stderr));
    for name in ["tokio", "tonic", "reqwest"] {
        assert!(!tree.contains(name), "{tree}");
    }
}

/// A module may use what its parent defines. Among siblings, imports go one way.
#[test]
fn no_modules_import_each_other() {
    let mut cycles = Vec::new();
    for name in ["session", "common", "runner", "state-store", "."] {
        let mut sources = BTreeMap::new();
        read_modules(&Path::new(ROOT).join(name).join("src"), &[], &mut sources);
        let mut imports = BTreeMap::<Module, BTreeSet<Module>>::new();
        for (from, source) in &sources {
            for to in paths_in(source, from).into_iter().map(|path| resolve(path, &sources)) {
                let shared = from.iter().zip(&to).take_while(|(a, b)| a == b).count();
                if shared < from.len().min(to.len()) {
                    imports
                        .entry(from[..=shared].to_vec())
                        .or_default()
                        .insert(to[..=shared].to_vec());
                }
            }
        }
        assert!(imports.len() > 5, "{name}");
        let edges = imports.iter().flat_map(|(from, all)| all.iter().map(move |to| (from, to)));
        let on_cycles = edges.filter(|(from, to)| reaches(&imports, to, from));
        cycles.extend(
            on_cycles.map(|(from, to)| format!("{name}: {} -> {}", from.join("::"), to.join("::"))),
        );
    }
    assert!(cycles.is_empty(), "these imports are on cycles:\n{}", cycles.join("\n"));
}

fn reaches(imports: &BTreeMap<Module, BTreeSet<Module>>, from: &Module, to: &Module) -> bool {
    let (mut seen, mut next) = (BTreeSet::new(), vec![from]);
    while let Some(module) = next.pop() {
        next.extend(imports.get(module).into_iter().flatten().filter(|it| seen.insert(*it)));
    }
    seen.contains(to)
}

/// Leaves out tests and comments.
fn read_modules(path: &Path, module: &[String], sources: &mut BTreeMap<Module, String>) {
    for entry in fs::read_dir(path).unwrap().map(|entry| entry.unwrap().path()) {
        let inner = match entry.file_stem().unwrap().to_str().unwrap() {
            "tests" => continue,
            "lib" | "main" | "mod" => module.to_vec(),
            name => [module, &[name.to_owned()]].concat(),
        };
        if entry.is_dir() {
            read_modules(&entry, &inner, sources);
        } else if entry.extension().is_some_and(|extension| extension == "rs") {
            let source = fs::read_to_string(&entry).unwrap();
            let lines = source.lines().take_while(|line| *line != "mod tests {");
            let code = lines.filter(|line| !line.trim_start().starts_with("//"));
            sources.insert(inner, code.collect::<Vec<_>>().join(" "));
        }
    }
}

/// Every path that starts with `crate::` or `super::`, from the crate's root.
fn paths_in(source: &str, module: &[String]) -> Vec<Module> {
    let parent = &module[..module.len().saturating_sub(1)];
    let starts = [("crate::", &[][..]), ("super::", parent)].into_iter();
    let paths = starts.flat_map(|(start, base)| {
        source.split(start).skip(1).flat_map(move |rest| expand(rest, base.to_vec()))
    });
    paths.collect()
}

/// The paths of the import tree at the start of `text`.
fn expand(text: &str, mut path: Module) -> Vec<Module> {
    let (mut paths, mut groups) = (Vec::new(), Vec::new());
    for token in text.split_inclusive(|c: char| !c.is_alphanumeric() && c != '_') {
        let word = token.trim_end_matches(|c: char| !c.is_alphanumeric() && c != '_');
        path.extend((!word.is_empty() && word != "self").then(|| word.to_owned()));
        match (&token[word.len()..], groups.last()) {
            (":", _) | (" ", Some(_)) => {}
            ("{", _) => groups.push(path.len()),
            (end @ ("," | "}"), Some(&depth)) => {
                paths.push(path.clone());
                path.truncate(depth);
                if end == "}" {
                    groups.pop();
                }
            }
            _ => break,
        }
    }
    paths.push(path);
    paths
}

/// The module that defines what `path` names, behind any re-export.
fn resolve(path: Module, sources: &BTreeMap<Module, String>) -> Module {
    let depth = (0..=path.len()).rfind(|depth| sources.contains_key(&path[..*depth])).unwrap();
    let (module, item) = (&path[..depth], path.get(depth));
    let exports =
        sources[module].split(" use ").skip(1).flat_map(|rest| expand(rest, module.to_vec()));
    let mut inner = exports.filter(|export| export.len() > depth + 1 && export.last() == item);
    let found = inner.find(|export| sources.contains_key(&export[..=depth]));
    found.map_or_else(|| module.to_vec(), |export| resolve(export, sources))
}
