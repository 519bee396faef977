//! A list whose start may be forgotten, while the rest keeps its numbers.

use std::ops::{Index, IndexMut};

pub struct Tail<T> {
    start: usize,
    items: Vec<T>,
}

impl<T> Default for Tail<T> {
    fn default() -> Self {
        Self::starting_at(0)
    }
}

impl<T> Tail<T> {
    pub fn starting_at(start: usize) -> Self {
        Self { start, items: Vec::new() }
    }

    /// How many are forgotten.
    pub fn start(&self) -> usize {
        self.start
    }

    /// With those that are forgotten.
    pub fn len(&self) -> usize {
        self.start + self.items.len()
    }

    pub fn get(&self, index: usize) -> Option<&T> {
        self.items.get(index.checked_sub(self.start)?)
    }

    pub fn last(&self) -> Option<&T> {
        self.items.last()
    }

    pub fn push(&mut self, item: T) {
        self.items.push(item);
    }

    pub fn insert(&mut self, index: usize, item: T) {
        self.items.insert(index - self.start, item);
    }

    pub fn numbered(&self) -> impl Iterator<Item = (usize, &T)> {
        (self.start..).zip(&self.items)
    }

    pub fn numbered_mut(&mut self) -> impl Iterator<Item = (usize, &mut T)> {
        (self.start..).zip(&mut self.items)
    }

    /// Gives those that it forgets.
    pub fn forget_before(&mut self, index: usize) -> impl Iterator<Item = (usize, T)> {
        let start = std::mem::replace(&mut self.start, index);
        (start..).zip(self.items.drain(..index - start))
    }
}

impl<T> Index<usize> for Tail<T> {
    type Output = T;

    fn index(&self, index: usize) -> &T {
        &self.items[index - self.start]
    }
}

impl<T> IndexMut<usize> for Tail<T> {
    fn index_mut(&mut self, index: usize) -> &mut T {
        &mut self.items[index - self.start]
    }
}
