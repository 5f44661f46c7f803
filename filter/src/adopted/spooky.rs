//! Bob Jenkins's SpookyHash with both seeds 0, in version 1. Version 2 differs at every length.

const FILLER: u64 = 0xdead_beef_dead_beef;
const SHORT_BLOCK_BYTES: usize = 16;
const LONG_BLOCK_BYTES: usize = 96;

const SHORT_MIX: [u32; 12] = [50, 52, 30, 41, 54, 48, 38, 37, 62, 34, 5, 36];
const SHORT_FINISH: [u32; 11] = [15, 52, 26, 51, 28, 9, 47, 54, 32, 25, 63];
const LONG_MIX: [u32; 12] = [11, 32, 43, 31, 17, 28, 39, 57, 55, 54, 22, 46];
const LONG_FINISH: [u32; 12] = [44, 15, 34, 21, 38, 33, 10, 13, 38, 53, 42, 54];

pub(super) fn hash(key: &[u8]) -> [u64; 2] {
    if key.len() < 2 * LONG_BLOCK_BYTES { short(key) } else { long(key) }
}

fn short(key: &[u8]) -> [u64; 2] {
    let mut state = [0, 0, FILLER, FILLER];
    let absorb = |state: &mut [u64; 4], first: usize, words: [u64; 2]| {
        state[first] = state[first].wrapping_add(words[0]);
        state[first + 1] = state[first + 1].wrapping_add(words[1]);
    };
    let (blocks, rest) = key.as_chunks::<SHORT_BLOCK_BYTES>();
    for (index, block) in blocks.iter().enumerate() {
        if index % 2 == 1 {
            absorb(&mut state, 0, bytemuck::cast(*block));
            continue;
        }
        absorb(&mut state, 2, bytemuck::cast(*block));
        for (step, rotation) in SHORT_MIX.into_iter().enumerate() {
            let [this, next, opposite] = [2, 3, 4].map(|ahead| (step + ahead) % 4);
            state[this] = state[this].rotate_left(rotation).wrapping_add(state[next]);
            state[opposite] ^= state[this];
        }
    }
    state[3] = (key.len() as u64) << 56;
    let last = match rest {
        [] => [FILLER; 2],
        _ => bytemuck::cast(padded::<SHORT_BLOCK_BYTES>(rest)),
    };
    absorb(&mut state, 2, last);
    for (step, rotation) in SHORT_FINISH.into_iter().enumerate() {
        let [this, next] = [2, 3].map(|ahead| (step + ahead) % 4);
        state[next] ^= state[this];
        state[this] = state[this].rotate_left(rotation);
        state[next] = state[next].wrapping_add(state[this]);
    }
    [state[0], state[1]]
}

fn long(key: &[u8]) -> [u64; 2] {
    let mut state: [u64; 12] = bytemuck::cast([[0, 0, FILLER]; 4]);
    let around = |step: usize| [1, 2, 10, 11].map(|ahead| (step + ahead) % 12);
    let (blocks, rest) = key.as_chunks::<LONG_BLOCK_BYTES>();
    let mut last = padded(rest);
    last[LONG_BLOCK_BYTES - 1] = rest.len() as u8;
    for block in blocks.iter().chain([&last]) {
        let words: [u64; 12] = bytemuck::cast(*block);
        for (this, rotation) in LONG_MIX.into_iter().enumerate() {
            let [next, second_next, second_last, previous] = around(this);
            state[this] = state[this].wrapping_add(words[this]);
            state[second_next] ^= state[second_last];
            state[previous] ^= state[this];
            state[this] = state[this].rotate_left(rotation);
            state[previous] = state[previous].wrapping_add(state[next]);
        }
    }
    for _ in 0..3 {
        for (step, rotation) in LONG_FINISH.into_iter().enumerate() {
            let [next, second_next, _, previous] = around(step);
            state[previous] = state[previous].wrapping_add(state[next]);
            state[second_next] ^= state[previous];
            state[next] = state[next].rotate_left(rotation);
        }
    }
    [state[0], state[1]]
}

fn padded<const BYTES: usize>(rest: &[u8]) -> [u8; BYTES] {
    let mut block = [0; BYTES];
    block[..rest.len()].copy_from_slice(rest);
    block
}
