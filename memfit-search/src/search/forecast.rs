//! The batch at which a memory's peak will reach a level, going by the peaks so far.
//!
//! It only suggests where to try next, so no peak, however wrong, can change what a search promises.

/// Batches closer than this share say more about the allocator's noise than about the slope.
const TOO_CLOSE: f64 = 0.03;

/// A batch and its peak.
pub(super) type Point = (f64, f64);

/// `None` without points. Infinite, up or down, if the peaks do not rise.
pub(super) fn batch_at(level: f64, mut points: Vec<Point>) -> Option<f64> {
    points.sort_by(|a, b| (a.1 - level).abs().total_cmp(&(b.1 - level).abs()).then(b.0.total_cmp(&a.0)));
    let mut kept: Vec<Point> = Vec::new();
    for point in points {
        if kept.iter().all(|other| (point.0 - other.0).abs() > TOO_CLOSE * point.0.max(other.0)) {
            kept.push(point);
        }
    }
    kept.sort_by(|a, b| a.0.total_cmp(&b.0));
    match kept[..] {
        [] => None,
        // One peak cannot tell what is fixed from what grows with the batch, so take half for each.
        [(batch, peak)] if peak <= level => Some(batch * (2.0 * level / peak.max(1.0) - 1.0)),
        [(batch, peak)] => Some(batch * level / peak),
        _ => Some(through(&kept, level)),
    }
}

/// By the secant nearest to the level, or by a parabola if the curve bends upward there.
fn through(points: &[Point], level: f64) -> f64 {
    let right = points.iter().filter(|point| point.1 <= level).count().clamp(1, points.len() - 1);
    let ((x1, y1), (x2, y2)) = (points[right - 1], points[right]);
    if y2 <= y1 {
        return if y2 <= level { f64::INFINITY } else { f64::NEG_INFINITY };
    }
    let slope = (y2 - y1) / (x2 - x1);
    let third = points.get(right.checked_sub(2).unwrap_or(right + 1));
    let bend = third.map_or(0.0, |&(x0, y0)| ((slope - (y1 - y0) / (x1 - x0)) / (x2 - x0)).max(0.0));
    let tangent = slope + bend * (x2 - x1);
    let rise = level - y2;
    let discriminant = tangent * tangent + 4.0 * bend * rise;
    x2 + if discriminant < 0.0 { rise / slope } else { 2.0 * rise / (tangent + discriminant.sqrt()) }
}
