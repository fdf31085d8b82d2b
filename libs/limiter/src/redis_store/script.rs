//! The rate limiter's Lua script, assembled from `lua/rate_limit.lua` and the module of each algorithm.

use std::sync::LazyLock;

use sluice_policy::Rate;
use sluice_redis::Script;

use crate::algorithm::{DESCRIPTORS, get_descriptor_index};
use crate::concurrency;

const ENTRY_SOURCE: &str = include_str!("../../lua/rate_limit.lua");

/// The index of the concurrency module in the script's `ALGORITHMS`. The rate algorithms follow it.
pub(super) const CONCURRENCY_MODULE_INDEX: u64 = 1;

/// The script that decides one batch. Redis has no `require`, so the modules are inlined.
pub(super) static RATE_LIMIT_SCRIPT: LazyLock<Script> = LazyLock::new(|| {
    let mut modules = vec![(concurrency::KEY_SEGMENT, concurrency::LUA_SOURCE)];
    modules
        .extend(DESCRIPTORS.iter().map(|algorithm| (algorithm.key_segment, algorithm.lua_source)));
    let imports: Vec<_> = modules.iter().map(|(name, _)| format!("require(\"{name}\")")).collect();
    let algorithm_list = format!("{{ {} }}", imports.join(", "));
    Script::with_modules(
        &ENTRY_SOURCE.replace("require(\"algorithms\")", &algorithm_list),
        &modules,
    )
});

/// Returns the index, in the script's `ALGORITHMS`, of the module that counts `rate`.
pub(super) fn get_module_index(rate: &Rate) -> u64 {
    CONCURRENCY_MODULE_INDEX + 1 + get_descriptor_index(rate) as u64
}
