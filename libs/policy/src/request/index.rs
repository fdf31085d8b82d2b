//! Finds the matchers that a request may satisfy, so that rules for other paths, hosts and values
//! add no cost to it.

use std::borrow::Cow;
use std::collections::HashMap;

use http::HeaderName;

use super::path::split_segments;
use super::pattern::Segment;
use super::{Matcher, RequestView};

/// Up to this many matchers, trying each one is faster than a lookup.
const MAX_UNINDEXED_MATCHERS: usize = 8;
/// The maximum depth of the trie, which bounds the recursion. The matcher checks deeper segments.
const MAX_DEPTH: usize = 16;

/// A trie of path segments. Each matcher is stored at the node where its required segments end.
#[derive(Debug, Default)]
pub struct MatcherIndex {
    /// The indices of the matchers at this node that require no exact value.
    matcher_indices: Vec<usize>,
    /// The indices of the other matchers at this node, each under its least common required value.
    indices_by_value: HashMap<IndexedField, HashMap<Vec<u8>, Vec<usize>>>,
    /// The child for each literal segment, in lower case.
    literal_children: HashMap<String, Self>,
    /// The child for a path parameter, which matches any segment.
    parameter_child: Option<Box<Self>>,
}

/// The conditions of one entry of `matches` that the index can look up.
pub(super) struct IndexTerms<'a> {
    /// The segments that the path must start with.
    pub segments: &'a [Segment],
    /// The exact values that the request must have.
    pub values: Vec<(IndexedField, &'a str)>,
}

/// A part of a request whose exact value the index can look up.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(super) enum IndexedField {
    /// The host, in lower case.
    Host,
    Header(HeaderName),
    Query(String),
}

impl MatcherIndex {
    /// Indexes `matchers`, each of which is paired with its index. The indices must be ascending.
    pub fn new<'a>(matchers: impl Iterator<Item = (usize, &'a Matcher)>) -> Self {
        let matchers: Vec<_> = matchers.collect();
        let mut root = Self::default();
        if matchers.len() <= MAX_UNINDEXED_MATCHERS {
            root.matcher_indices = matchers.iter().map(|(index, _)| *index).collect();
            return root;
        }
        let mut clauses = Vec::new();
        for (matcher_index, matcher) in matchers {
            clauses.extend(matcher.get_index_terms().map(|terms| (matcher_index, terms)));
        }
        let mut use_counts = HashMap::<_, usize>::new();
        for value in clauses.iter().flat_map(|(_, terms)| &terms.values) {
            *use_counts.entry(value).or_default() += 1;
        }
        for (matcher_index, terms) in &clauses {
            let node = root.get_or_create_node(terms.segments);
            let indices = match terms.values.iter().min_by_key(|value| use_counts[value]) {
                Some((field, value)) => {
                    let field_index = node.indices_by_value.entry(field.clone()).or_default();
                    field_index.entry(value.as_bytes().to_vec()).or_default()
                }
                None => &mut node.matcher_indices,
            };
            if indices.last() != Some(matcher_index) {
                indices.push(*matcher_index);
            }
        }
        root
    }

    fn get_or_create_node(&mut self, segments: &[Segment]) -> &mut Self {
        let mut node = self;
        for segment in segments.iter().take(MAX_DEPTH) {
            node = match segment {
                Segment::Literal(text) => {
                    node.literal_children.entry(text.to_lowercase()).or_default()
                }
                Segment::Parameter(_) => node.parameter_child.get_or_insert_default(),
            };
        }
        node
    }

    /// Returns, in ascending order, the indices of the matchers that `request` may satisfy. It
    /// satisfies none of the others.
    pub fn find_candidates(&self, request: &RequestView<'_>) -> Cow<'_, [usize]> {
        if self.indices_by_value.is_empty()
            && self.literal_children.is_empty()
            && self.parameter_child.is_none()
        {
            return Cow::Borrowed(&self.matcher_indices);
        }
        let mut candidates = Vec::new();
        for path in request.get_path().iter() {
            self.collect_candidates(request, split_segments(&path.to_lowercase()), &mut candidates);
        }
        candidates.sort_unstable();
        candidates.dedup();
        Cow::Owned(candidates)
    }

    fn collect_candidates<'a>(
        &self,
        request: &RequestView<'_>,
        mut segments: impl Iterator<Item = &'a str> + Clone,
        candidates: &mut Vec<usize>,
    ) {
        candidates.extend(&self.matcher_indices);
        for (field, field_index) in &self.indices_by_value {
            for value in field.get_distinct_values(request) {
                if let Some(indices) = field_index.get(&*value) {
                    candidates.extend(indices);
                }
            }
        }
        let Some(segment) = segments.next() else { return };
        if let Some(child) = self.literal_children.get(segment) {
            child.collect_candidates(request, segments.clone(), candidates);
        }
        if let Some(child) = &self.parameter_child {
            child.collect_candidates(request, segments, candidates);
        }
    }
}

impl IndexedField {
    /// Duplicates are removed so that a client cannot multiply the work by repeating a value.
    fn get_distinct_values<'r>(&self, request: &'r RequestView<'_>) -> Vec<Cow<'r, [u8]>> {
        let mut values: Vec<Cow<'_, [u8]>> = match self {
            Self::Host => request
                .get_hosts()
                .map(|host| host.as_bytes().to_ascii_lowercase().into())
                .collect(),
            Self::Header(name) => request.get_header_values(name).map(Cow::from).collect(),
            Self::Query(name) => request.get_query_values(name).map(Cow::from).collect(),
        };
        values.sort_unstable();
        values.dedup();
        values
    }
}
