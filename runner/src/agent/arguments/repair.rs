//! Walks arguments beside their schema, and rewrites the values that it certainly rules out.

use std::{
    collections::{BTreeMap, HashSet},
    rc::Rc,
};

use serde_json::Value;

use super::{
    kinds::Kinds,
    scalar,
    schema::{Schema, Siblings, Step, pointer},
    strict,
};

/// Always unwraps an object or array from a string, where the schema has no use for a string.
pub struct Repair<'a> {
    schema: Schema<'a>,
    real_keys: Option<&'a BTreeMap<String, String>>,
    scalars: bool,
    /// Leads to the value at hand.
    path: Vec<Step>,
}

impl<'a> Repair<'a> {
    pub fn new(schema: &'a Value) -> Self {
        Self { schema: Schema::new(schema), real_keys: None, scalars: false, path: Vec::new() }
    }

    pub fn with_real_keys(self, real_keys: &'a BTreeMap<String, String>) -> Self {
        Self { real_keys: Some(real_keys), ..self }
    }

    pub fn with_scalars(self) -> Self {
        Self { scalars: true, ..self }
    }

    /// Copies a checked value, with its repairs.
    pub fn apply(&mut self, json: &str) -> Result<String, String> {
        match strict::opener(json) {
            Some('{') => self.object(json),
            Some('[') => self.splice(json, (0..).map(Step::Index).zip(strict::elements(json)?)),
            Some('"') => Ok(self.string(json)?.unwrap_or_else(|| json.to_owned())),
            _ => Ok(json.to_owned()),
        }
    }

    fn object(&mut self, json: &str) -> Result<String, String> {
        let mut members = strict::members(json)?;
        let renamed = self.restore_keys(&mut members)?;
        let siblings = Rc::new(Siblings::new(&members));
        let step = |key: &str| Step::Key(key.to_owned(), Rc::clone(&siblings));
        let count = members.len();
        members.retain(|(key, value)| !self.stands_for_absence(key, step(key), value));
        if !renamed && members.len() == count {
            return self.splice(json, members.iter().map(|(key, value)| (step(key), *value)));
        }
        let members = members.iter().map(|(key, value)| {
            let value = self.at(step(key), |repair| repair.apply(value))?;
            Ok(format!("{}:{value}", Value::from(key.as_str())))
        });
        Ok(format!("{{{}}}", members.collect::<Result<Vec<_>, String>>()?.join(",")))
    }

    /// Says whether any key changed. In a map whose keys are free, an alias is a key like any other.
    fn restore_keys(&mut self, members: &mut [(String, &str)]) -> Result<bool, String> {
        let Some(real_keys) = self.real_keys else { return Ok(false) };
        let written: HashSet<String> = members.iter().map(|(key, _)| key.clone()).collect();
        let mut renamed = false;
        for (key, _) in members {
            let real = real_keys.get(key).filter(|real| self.schema.declares(&self.path, real));
            let Some(real) = real else { continue };
            if written.contains(real) {
                return Err(format!("{key:?} stands for {real:?}, so give only one of them"));
            }
            key.clone_from(real);
            renamed = true;
        }
        Ok(renamed)
    }

    /// Models that were trained to fill in every property write null for one that they do not use.
    fn stands_for_absence(&mut self, key: &str, step: Step, value: &str) -> bool {
        self.scalars
            && value == "null"
            && self.schema.declares(&self.path, key)
            && !self.at(step, Self::allowed).includes(Kinds::NULL)
    }

    /// Copies `json`, repairing each child in its place.
    fn splice<'j>(
        &mut self,
        json: &'j str,
        children: impl Iterator<Item = (Step, &'j str)>,
    ) -> Result<String, String> {
        let mut repaired = String::with_capacity(json.len());
        let mut copied = 0;
        for (step, child) in children {
            let start = strict::offset_in(json, child);
            repaired.push_str(&json[copied..start]);
            repaired.push_str(&self.at(step, |repair| repair.apply(child))?);
            copied = start + child.len();
        }
        repaired.push_str(&json[copied..]);
        Ok(repaired)
    }

    /// What the string stands for, if not for itself.
    fn string(&mut self, literal: &str) -> Result<Option<String>, String> {
        let text = strict::unquote(literal)?;
        let scalar = if self.scalars { scalar::read(&text) } else { None };
        if scalar.is_none() && !strict::may_hold_json(&text) {
            return Ok(None);
        }
        let allowed = self.allowed();
        if allowed.includes(Kinds::STRING) {
            return Ok(None);
        }
        if let Some((json, kind)) = scalar {
            return Ok(allowed.includes(kind).then(|| json.to_owned()));
        }
        let wanted = |json: &str| match strict::opener(json) {
            Some('{') => allowed.includes(Kinds::OBJECT),
            Some('[') => allowed.includes(Kinds::ARRAY),
            _ => false,
        };
        let within = |why| format!("in the string at {}: {why}", pointer(&self.path));
        match strict::peel(&text) {
            Ok(json) if wanted(&json) => {
                strict::check(&json, self.path.len()).map_err(within)?;
                self.apply(json.trim()).map(Some)
            }
            Err(why) if wanted(&text) => Err(within(why)),
            // The schema check that follows will say what belongs here.
            _ => Ok(None),
        }
    }

    fn allowed(&mut self) -> Kinds {
        self.schema.allows_at(&self.path)
    }

    fn at<T>(&mut self, step: Step, visit: impl FnOnce(&mut Self) -> T) -> T {
        self.path.push(step);
        let found = visit(self);
        self.path.pop();
        found
    }
}
