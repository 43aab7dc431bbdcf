package natsstore

// SweepShared lets tests sweep without waiting an hour.
var SweepShared = (*Store).sweepShared
