// Package oracle holds the three protocols to the types of the vendors' own SDKs. It has
// only tests. It is a module of its own, so that no user of ohfw builds those SDKs.
package oracle
