//! This guest folds varied work into one number: allocation, trait objects and SIMD.
use std::arch::wasm32::*;
use std::collections::BTreeMap;
use std::hint::black_box;

#[unsafe(no_mangle)]
pub extern "C" fn work(seed: u32) -> u64 {
    let mut x = u64::from(seed);
    let mut counts: BTreeMap<String, u64> = BTreeMap::new();
    let steps: Vec<Box<dyn Fn(u64) -> u64>> = vec![
        Box::new(|n| n.rotate_left(7)),
        Box::new(move |n| n / (u64::from(seed) + 1)),
        Box::new(|n| (n as f64).sqrt() as u64),
    ];
    let mut lanes = u32x4_splat(seed);
    for _ in 0..2000 {
        x = x.wrapping_mul(6364136223846793005).wrapping_add(1442695040888963407);
        *counts.entry(format!("{:x}", x >> 56)).or_default() ^= black_box(&steps)[(x % 3) as usize](x);
        lanes = i32x4_add(i32x4_mul(lanes, u32x4(3, 5, 7, 11)), u64x2_splat(x));
        lanes = i32x4_shuffle::<1, 6, 3, 4>(lanes, i16x8_abs(lanes));
    }
    let text = counts.keys().cloned().collect::<String>().repeat(seed as usize % 7 + 1);
    let sum = text.bytes().fold(u64x2_extract_lane::<1>(lanes), |s, b| s.wrapping_mul(31) ^ u64::from(b));
    counts.values().fold(sum, |s, v| s.wrapping_mul(33) ^ v)
}
